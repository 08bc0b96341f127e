// Defines the classes that shapes.cpp only declares, and others of the same names.
#include "shapes.h"

struct ui::Window::Impl {
    int width;
} window;

struct ui::Canvas::Impl {
    long height;
    int width;
} canvas;

struct Brush {
    char colour;
} other_brush;

namespace ui {
class Brush {
  public:
    long tip;
    short colour;
} brush;
} // namespace ui
