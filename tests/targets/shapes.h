namespace ui {
struct Canvas {
    struct Impl;
};
struct Window {
    struct Impl;
};
class Brush;
} // namespace ui
