/* Both methods are called from one place, and the derived one tail-calls its base. */
#include "target.h"

struct Base {
    virtual long run(long item);
};

struct Derived : Base {
    long run(long item) override;
};

PROBED long Base::run(long item) {
    if (item % 10 == 0)
        throw item;
    return item;
}

PROBED long Derived::run(long item) {
    return Base::run(item);
}

PROBED long attempt(Base &worker, long item) {
    try {
        return worker.run(item) != item;
    } catch (long) {
        return 1;
    }
}

int main() {
    await_start();
    Base base;
    Derived derived;
    long thrown = 0;
    for (long item = 0; item < 170; item++)
        thrown += attempt(derived, item) + attempt(base, 1);
    return done(thrown);
}
