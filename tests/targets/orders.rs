// Calls a function with a struct, whose fields Rust puts in an order of its own.
#[allow(dead_code)]
pub struct Order {
    flag: u8,
    id: i64,
}

#[inline(never)]
pub fn place(order: &Order, count: i16, note: &str) -> i64 {
    order.id + count as i64 + note.len() as i64 + note.as_ptr() as i64
}

fn main() {
    use std::hint::black_box;
    let order = Order { flag: 1, id: 7 };
    let placed = black_box(place as fn(&Order, i16, &str) -> i64)(&order, -3, "hot");
    println!("{placed}");
}
