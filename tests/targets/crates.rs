mod engine {
    pub struct Motor(pub u64);

    impl Motor {
        #[inline(never)]
        pub fn turn(&mut self) {
            self.0 += 1;
        }
    }

    #[inline(never)]
    pub fn step(motor: &mut Motor, value: u64) {
        if value % 10 == 0 {
            std::panic::resume_unwind(Box::new(value));
        }
        motor.turn();
    }
}

fn main() {
    println!("ready");
    std::io::stdin().read_line(&mut String::new()).unwrap();
    let mut motor = engine::Motor(0);
    for value in 0..230 {
        let step = std::panic::AssertUnwindSafe(|| engine::step(&mut motor, value));
        let _ = std::panic::catch_unwind(step);
    }
    println!("done {}", motor.0);
}
