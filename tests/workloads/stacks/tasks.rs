//! Usage: tasks ROUNDS
//!
//! Two async tasks on one thread, each of which yields in every round.
use std::future::Future;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

#[no_mangle]
#[inline(never)]
fn ping_step() {
    std::hint::black_box(1);
}

#[no_mangle]
#[inline(never)]
fn pong_step() {
    std::hint::black_box(2);
}

struct Ready(AtomicBool);

impl Wake for Ready {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Yield(bool);

impl Future for Yield {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        if std::mem::replace(&mut self.0, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }
}

type Task = Pin<Box<dyn Future<Output = ()>>>;

async fn turn() {
    Yield(false).await;
    pong_step();
}

#[inline(never)]
fn boxed_turn() -> Task {
    std::hint::black_box(Box::pin(turn()))
}

async fn ping(rounds: u32) {
    for _ in 0..rounds {
        ping_step();
        Yield(false).await;
    }
}

async fn pong(rounds: u32) {
    for _ in 0..rounds {
        boxed_turn().await;
    }
}

#[no_mangle]
#[inline(never)]
fn schedule(mut tasks: Vec<Task>) {
    let ready = Arc::new(Ready(AtomicBool::new(true)));
    let waker = Waker::from(ready.clone());

    while ready.0.swap(false, Relaxed) {
        tasks.retain_mut(|task| task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    }
}

fn main() {
    let rounds = std::env::args().nth(1).unwrap().parse().unwrap();

    schedule(std::hint::black_box(vec![Box::pin(ping(rounds)), Box::pin(pong(rounds))]));
}
