#include "target.h"
#include <stdexcept>

namespace shop {
PROBED long check(long item) {
    if (item % 10 == 0)
        throw std::invalid_argument("bad item");
    return item;
}

struct Cart {
    long add(long item);
    long add(double item);
    long operator()(long item) const;
};

PROBED long Cart::add(long item) {
    return check(item) + 1;
}

PROBED long Cart::add(double item) {
    return static_cast<long>(item);
}

PROBED long Cart::operator()(long item) const {
    return item + 2;
}

/* GCC moves a handler, and often a return, to a .cold part. */
PROBED long guarded(long item) {
    try {
        return check(item);
    } catch (const std::exception &) {
        return -1;
    }
}

template <typename T> PROBED T twice(T value) {
    return value + value;
}
} // namespace shop

int main() {
    await_start();
    shop::Cart cart;
    long caught = 0;
    for (long item = 0; item < 1000; item++) {
        try {
            cart.add(item);
        } catch (const std::exception &) {
            caught++;
        }
        shop::guarded(item);
    }
    for (int item = 0; item < 37; item++)
        cart.add(1.0 * item), cart(item), shop::twice(item), shop::twice(1.0 * item);
    return done(caught);
}
