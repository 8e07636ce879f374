//! What the fuzzers share. `docs/testing.md` says what each asserts, and how to run them.

pub mod spans;
pub mod wire;

/// Runs `work`, and fails if it holds more than `limit` bytes of the heap at any moment.
#[track_caller]
pub fn within_memory<T>(limit: usize, work: impl FnOnce() -> T) -> T {
    let mut result = None;
    let peak = allocation_counter::measure(|| result = Some(work())).bytes_max;
    assert!(peak <= limit as u64, "it held {peak} bytes, and may hold {limit}");
    result.expect("the work has run")
}

/// Gives its bytes a few at a time, as a pipe or a socket may.
pub struct Trickle<'a>(pub &'a [u8]);

impl std::io::Read for Trickle<'_> {
    fn read(&mut self, out: &mut [u8]) -> std::io::Result<usize> {
        let most = out.len().min(1 + self.0.len() % 61);
        self.0.read(&mut out[..most])
    }
}
