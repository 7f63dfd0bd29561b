//! Putting spare carriers on duty while others are stuck, and taking them off again.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::engine::carrier::remote::Remote;
use crate::engine::carrier::runtime_state::RuntimeState;
use crate::engine::scheduler::launch;

/// What the watchdog makes of a carrier.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Condition {
    Working,
    /// Its thread is asleep in the kernel, so its core is free.
    Blocked,
    /// Its thread has computed for long without a switch.
    Computing,
}

/// Keeps `parallelism` carriers able to start threads, for as long as any wait to start.
pub(super) fn adjust(runtime: &Arc<RuntimeState>, carriers: &[(&Arc<Remote>, Condition)]) {
    let on_duty = |wanted| {
        let matching =
            carriers.iter().filter(move |(remote, its)| remote.is_on_duty() && *its == wanted);
        matching.map(|(remote, _)| remote)
    };
    let [working, blocked, computing] =
        [Condition::Working, Condition::Blocked, Condition::Computing]
            .map(|it| on_duty(it).count());
    let (parallelism, backlog) = (runtime.config.parallelism, runtime.backlog());

    // More carriers make no more cores. So those that compute get a spare only when no other carrier
    // can start a thread, and only until twice as many compute as there are cores.
    let all_computing = carriers.iter().filter(|(_, its)| *its == Condition::Computing).count();
    let needs_one = working == 0 && all_computing < 2 * parallelism;
    let wanted = parallelism.saturating_sub(computing).max(usize::from(needs_one));

    if backlog > 0 && runtime.idle_set.is_anyone_idle() {
        if runtime.has_work_for_idle() {
            runtime.wake_idle_carrier();
        }
    } else if backlog > 0 && working < wanted {
        // The next threads will probably block too, so the number of spares doubles each time.
        let needed = (wanted - working).max(blocked).min(backlog);
        _ = (0..needed).all(|_| add_spare(runtime, carriers));
    }
    // Those that the doubling has added stay while there are threads for them to start.
    let surplus = working.saturating_sub(wanted.max(1) + blocked.min(backlog));
    let is_running_spare = |it: &&&Arc<Remote>| it.index >= parallelism && it.os_thread().is_some();
    let spares = on_duty(Condition::Working).filter(is_running_spare);
    spares.take(surplus).for_each(|spare| spare.set_on_duty(false));
}

/// Puts one more carrier on duty, and says whether it could. An idle spare is the first choice, then
/// a new one, and then a busy one.
fn add_spare(runtime: &Arc<RuntimeState>, carriers: &[(&Arc<Remote>, Condition)]) -> bool {
    let reuse = |may_be_busy: bool| {
        // A spare decides to leave under this lock.
        let _os_threads = runtime.os_threads();
        let is_free = |(remote, condition): &&(&Arc<Remote>, Condition)| {
            let is_off_duty = remote.os_thread().is_some() && !remote.is_on_duty();
            is_off_duty
                && *condition == Condition::Working
                && (may_be_busy || !remote.load.is_busy.load(Relaxed))
        };
        carriers.iter().find(is_free).inspect(|(spare, _)| spare.set_on_duty(true)).is_some()
    };
    let start = || has_room(runtime) && launch::spawn_carrier(runtime, |it| it.run()).is_ok();
    reuse(false) || start() || reuse(true)
}

/// A carrier in a held wait may be waiting for a thread that has not started. So unless the user has
/// set the limit, such carriers do not count toward it.
fn has_room(runtime: &RuntimeState) -> bool {
    let taken = || runtime.remotes().filter(|remote| remote.is_taken.load(Relaxed));
    let not_held = taken().filter(|remote| remote.held.load().is_none()).count();
    not_held < runtime.config.max_pool_size && taken().count() < runtime.config.max_carriers
}

#[cfg(all(test, not(loomlet_loom)))]
mod tests {
    use super::Condition::{Blocked, Computing, Working};
    use super::*;
    use crate::engine::carrier::local::Carrier;
    use crate::engine::tests::fixture::{empty_task, with_carriers};

    /// How many are on duty after a look that finds the first ones `stuck`, and the rest working.
    fn on_duty_after(carriers: &[Carrier], stuck: &[Condition]) -> usize {
        let conditions = stuck.iter().copied().chain(std::iter::repeat(Working));
        let seen: Vec<_> = carriers.iter().map(|it| &it.remote).zip(conditions).collect();
        adjust(&carriers[0].runtime, &seen);
        carriers.iter().filter(|it| it.remote.is_on_duty()).count()
    }

    fn add_backlog(carriers: &[Carrier]) {
        (0..100).for_each(|_| carriers[0].runtime.injected.push(empty_task()));
    }

    #[test]
    fn spares_go_off_duty_after_a_stall_even_if_one_carrier_stays_blocked() {
        with_carriers::<12>(2, |carriers| {
            add_backlog(carriers);
            assert_eq!(on_duty_after(carriers, &[Blocked]), 4);
            assert_eq!(on_duty_after(carriers, &[]), 2);
        });
    }

    #[test]
    fn spares_double_while_threads_wait_to_start_and_all_carriers_block() {
        with_carriers::<12>(2, |carriers| {
            assert_eq!(on_duty_after(carriers, &[]), 2);
            assert_eq!(on_duty_after(carriers, &[Blocked; 2]), 2);
            add_backlog(carriers);
            assert_eq!(on_duty_after(carriers, &[Blocked; 2]), 4);
            assert_eq!(on_duty_after(carriers, &[Blocked; 4]), 8);
        });
    }

    #[test]
    fn carriers_that_compute_get_a_spare_only_if_all_do_and_only_up_to_twice_the_cores() {
        with_carriers::<12>(2, |carriers| {
            add_backlog(carriers);
            let on_duty = [0, 1, 2, 3, 4].map(|it| on_duty_after(carriers, &vec![Computing; it]));
            assert_eq!(on_duty, [2, 2, 3, 4, 4]);
        });
    }
}
