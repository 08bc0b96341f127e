// Calls C++ functions with `this`, references, base classes and strings. Link it with
// shapes_impl.cpp.
#include <string>
#include <string_view>

#include "shapes.h"
#include "target.h"

struct Named {
    int id = 11;
    int both = 1;
};
struct Sized {
    long size = 22;
    int both = 2;
};
struct Shared {
    int uses = 3;
};
struct Guard {
    ~Guard() {
        say("");
    }
    int level = 4;
};

class Shape : public Named, public Sized, public virtual Shared {
  public:
    static int instances;
    explicit Shape(int sides);
    int scale(const Sized &by, int &times);
    int sides;
};

volatile long sum;

Shape::Shape(int sides) : sides(sides) {
}

int Shape::scale(const Sized &by, int &times) {
    return sum += by.size * times + id;
}

Guard guarded(Guard guard, int after) {
    return sum += after, guard;
}

// Without optimisation, clang's DWARF leaves out the first parameter of these two.
void ignore(std::string unused, short count) {
    sum += count;
}
extern "C" void ignore_in_c(std::string unused, short count) {
    sum += count;
}

void greet(const std::string &name, std::string_view view) {
    sum += name.size() + view.size();
}

void paint(ui::Canvas::Impl *impl, ui::Brush *brush) {
    sum += impl != nullptr && brush != nullptr;
}

template <typename... Rest> long pack(int first, Rest... rest) {
    return sum += (first + ... + rest);
}
template long pack(int, double, long);

int main() {
    int times = 5;
    return done(Shape(3).scale(Sized(), times));
}
