//! How the assigner treats servers that come, go and misbehave, on a simulated clock.

use spanwire_shard::assigner::Simulation;
use spanwire_shard::key_hash;

use crate::simulated::*;

#[test]
fn a_crash_is_acted_on_in_two_seconds_and_a_hang_in_five() {
    let mut fleet = fleet(5, 1);
    fleet.kill(1);
    fleet.set_paused(2, true);
    fleet.advance(seconds(1.2));
    assert_eq!(holders(&fleet), [2, 3, 4, 5]);
    fleet.advance(seconds(2.6));
    assert_eq!(holders(&fleet), [3, 4, 5]);
    assert_eq!(fleet.assignment().unwrap().dead, ["127.0.0.1:1", "127.0.0.1:2"]);
}

#[test]
fn a_server_that_came_back_from_a_crash_does_not_count_as_dead_when_it_drains() {
    let mut fleet = fleet(3, 1);
    fleet.kill(1);
    fleet.advance(seconds(2.0));
    fleet.start(1);
    fleet.advance(seconds(30.0));
    assert_eq!(holders(&fleet), [1, 2, 3]);
    fleet.stop(1);
    fleet.advance(seconds(1.0));
    assert_eq!(fleet.assignment().unwrap().dead, [""; 0]);
    assert_eq!(fleet.report().moves[0].reason, "drain");
}

#[test]
fn a_fresh_assigner_waits_for_more_than_the_first_server() {
    let mut fleet = Simulation::new(1);
    fleet.advance(seconds(10.0));
    for server in 1..=4 {
        fleet.start(server);
        fleet.advance(seconds(0.8));
        assert_eq!(fleet.assignment(), None);
    }
    fleet.advance(seconds(0.5));
    assert_eq!((holders(&fleet), fleet.report().moves), (vec![1, 2, 3, 4], vec![]));
}

#[test]
fn a_restarted_assigner_moves_no_keys() {
    let mut fleet = fleet(6, 1);
    let hot = [(key_hash("hot"), 0.3)];
    run(&mut fleet, 30, &hot);
    let before = (placement(&fleet), fleet.report().hot_keys.len());
    fleet.restart_assigner();
    fleet.advance(seconds(4.0));
    run(&mut fleet, 20, &hot);
    assert_eq!((placement(&fleet), fleet.report().hot_keys.len()), before);
    assert_eq!(fleet.report().moves, []);
}

#[test]
fn with_no_servers_the_last_assignment_stays() {
    for leave in [Simulation::stop, Simulation::kill] {
        let mut fleet = fleet(3, 1);
        let before = placement(&fleet);
        (1..=3).for_each(|server| leave(&mut fleet, server));
        fleet.advance(seconds(40.0));
        assert_eq!((fleet.servers(), placement(&fleet)), (vec![], before));
        fleet.start(4);
        fleet.advance(seconds(1.5));
        assert_eq!((holders(&fleet), fleet.assignment().unwrap().vacant), (vec![4], false));
    }
}

#[test]
fn servers_that_stop_together_are_all_released_and_get_nothing_more() {
    let mut fleet = fleet(6, 1);
    (1..=4).for_each(|server| fleet.stop(server));
    fleet.advance(seconds(0.2));
    assert_eq!((fleet.servers(), holders(&fleet)), (vec![5, 6], vec![5, 6]));
    let [only] = &fleet.report().moves[..] else { panic!("more than one move") };
    assert_eq!((&*only.reason, only.to.join(" ")), ("drain", "127.0.0.1:5 127.0.0.1:6".into()));
}

#[test]
fn the_last_of_a_burst_of_changes_is_never_lost() {
    for gap in [0.0, 0.01, 0.05, 0.3, 0.99, 1.0] {
        let mut fleet = fleet(3, 1);
        for server in 4..=9 {
            fleet.start(server);
            fleet.advance(seconds(gap));
        }
        fleet.stop(1);
        fleet.kill(5);
        fleet.start(10);
        fleet.advance(seconds(21.0));
        assert_eq!(holders(&fleet), [2, 3, 4, 6, 7, 8, 9, 10], "{gap} s apart");
    }
}

#[test]
fn a_flapping_or_unready_server_causes_no_churn() {
    let mut fleet = fleet(4, 1);
    fleet.start(5);
    fleet.set_ready(5, false);
    fleet.kill(4);
    fleet.advance(seconds(2.0));
    let before = fleet.report().moves;
    for round in 0..12 {
        fleet.start(4);
        fleet.start(100 + round);
        fleet.set_paused(1, true);
        fleet.advance(seconds(2.0));
        fleet.set_paused(1, false);
        fleet.kill(100 + round);
        fleet.advance(seconds(8.0));
        fleet.kill(4);
        fleet.advance(seconds(1.5));
    }
    assert_eq!((fleet.report().moves, holders(&fleet)), (before, vec![1, 2, 3]));
}

#[test]
fn a_server_that_becomes_unready_gives_up_its_keys_and_later_gets_some_back() {
    let mut fleet = fleet(3, 1);
    fleet.set_ready(2, false);
    fleet.advance(seconds(0.1));
    assert_eq!(holders(&fleet), [1, 3]);
    fleet.set_ready(2, true);
    fleet.advance(seconds(26.0));
    assert_eq!(holders(&fleet), [1, 2, 3]);
}

#[test]
fn when_most_servers_fall_silent_the_assignment_holds_for_a_time() {
    let mut fleet = fleet(5, 1);
    let before = fleet.assignment().cloned();
    (1..=4).for_each(|server| fleet.set_paused(server, true));
    run(&mut fleet, 25, &[]);
    assert!(fleet.report().holding);
    for server in 1..=4 {
        fleet.set_paused(server, false);
        fleet.advance(seconds(0.2));
    }
    run(&mut fleet, 5, &[]);
    assert_eq!(fleet.assignment().cloned(), before);

    (1..=4).for_each(|server| fleet.kill(server));
    fleet.advance(seconds(31.0));
    assert_eq!(holders(&fleet), [5]);
}

#[test]
fn a_key_that_crashes_its_server_is_quarantined_after_three() {
    let (mut fleet, poison) = (fleet(10, 1), key_hash("poison"));
    let suffer = |fleet: &mut Simulation, time: u32| {
        for _ in 0..time * 10 {
            fleet.call(poison, 1.0).inspect(|server| fleet.kill(*server));
            fleet.advance(seconds(0.1));
        }
    };
    suffer(&mut fleet, 55);
    let share = fleet.report().quarantined_share;
    assert!(fleet.servers().len() == 7 && share > 0.0 && share < 0.005, "{share}");
    // It gets another chance, and then a longer quarantine.
    suffer(&mut fleet, 100);
    assert_eq!(fleet.servers().len(), 6);
    fleet.advance(seconds(40.0));
    assert_eq!(fleet.report().quarantined_share, 0.0);
}
