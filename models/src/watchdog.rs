//! A handler that blocks is relieved, even if it starts just as the watchdog goes to sleep.

//- ASLEEP.store(true, Relaxed);
//- if round() {
//+ let active = round();
//+ ASLEEP.store(true, Relaxed);
//+ if active {
//= the handler was not relieved

//- if round() {
//- ASLEEP.store(false, Relaxed);
//+ if false {
//= the handler was not relieved

//- let outer = {
//- let mut post = lock(post);
//- post.moved = true;
//- post.poll.replace(poll)
//- };
//- if ASLEEP.load(Relaxed) &&
//+ let asleep = ASLEEP.load(Relaxed);
//+ let outer = { let mut post = lock(post); post.moved = true; post.poll.replace(poll) };
//+ if asleep &&
//= the handler was not relieved

use crate::prelude::*;

const ROUND: Duration = Duration::ZERO;
const QUIET_ROUNDS_BEFORE_SLEEP: u32 = 1;

loom::lazy_static! {
    static ref POST: Local = Local(Arc::new(Mutex::new(Post {
        poll: None,
        yielded: Arc::new(Yielded),
        moved: false,
    })));
    static ref POSTS: Mutex<Vec<Weak<Mutex<Post>>>> = Mutex::new(vec![Arc::downgrade(&POST.0)]);
    static ref STALLED: AtomicUsize = AtomicUsize::new(0);
    static ref ASLEEP: AtomicBool = AtomicBool::new(false);
    static ref WATCHDOG: Option<Thread> = Some(Thread::default());
}

//~ thread::park(); => if !is_woken() { return; }
//> rpc/src/server/watchdog.rs: struct Watched | struct Post | fn watch | fn is_any_stalled
//> rpc/src/server/watchdog.rs: fn patrol | fn round

struct Local(Arc<Mutex<Post>>);

impl Local {
    fn with<T>(&self, work: impl FnOnce(&Arc<Mutex<Post>>) -> T) -> T {
        work(&self.0)
    }
}

struct Yielded;

impl Yielded {
    fn wake(&self) {}
}

struct Lane;

impl Lane {
    fn relieve(&self, _: bool) {}
}

mod thread {
    pub fn sleep(_: super::Duration) {}
}

fn is_woken() -> bool {
    WATCHDOG.iter().any(Thread::take_token)
}

fn model() {
    loom::model(|| {
        let _statics = (&*POST, &*POSTS, &*STALLED, &*ASLEEP, &*WATCHDOG);
        let watchdog = loom::thread::spawn(patrol);
        let ((), relieved) = watch(Watched { lane: Arc::new(Lane), runner: true }, || {
            watchdog.join().unwrap();
            if is_woken() {
                patrol();
            }
        });
        assert!(relieved, "the handler was not relieved");
        assert!(!is_any_stalled());
    });
}
