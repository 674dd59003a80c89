//! Generic functions and methods, which a rule must find by the names that they have here.

fn black_box<T: Copy>(value: T) -> T {
    unsafe { std::ptr::read_volatile(&value) }
}

mod orders {
    #[inline(never)]
    pub fn process<T: Into<u64>>(value: T) -> u64 {
        crate::black_box(value.into()) + 1
    }

    #[inline(never)]
    pub fn count(value: u64) -> u64 {
        crate::black_box(value) + 2
    }

    impl<T> super::Cache<T> {
        #[inline(never)]
        pub fn evict(&self) -> u64 {
            crate::black_box(3)
        }
    }
}

struct Cache<T>(T);

trait Store {
    fn save(&self) -> u64;
}

impl<T> Cache<T> {
    #[inline(never)]
    fn partition(&self) -> u64 {
        black_box(4)
    }

    #[inline(never)]
    fn count(&self) -> u64 {
        black_box(5)
    }
}

impl<T> Store for Cache<T> {
    #[inline(never)]
    fn save(&self) -> u64 {
        black_box(6)
    }
}

fn main() {
    let cache = Cache(black_box(|value: u8| value) as fn(u8) -> u8);

    black_box(orders::process(black_box(1u8)) + orders::process(black_box(1u32)) + orders::count(black_box(1)));
    black_box(cache.partition() + cache.count() + cache.save() + cache.evict() + u64::from(cache.0(1)));
}
