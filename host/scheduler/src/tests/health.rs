//! Nodes that are lost, unhealthy or drained, and the attempts that follow.

use super::*;

fn state(scheduler: &Scheduler, number: usize) -> NodeState {
    scheduler.nodes().find(|report| report.id == node(number)).unwrap().state
}

fn lose_master(scheduler: &mut Scheduler, id: ApplicationId) {
    let node = scheduler.application(id).unwrap().master_node.unwrap();
    scheduler.handle(scheduler.now, Event::NodeLeft { node, cleanly: false });
    scheduler.handle(scheduler.now, Event::Timeout);
}

fn with_spares(scheduler: &mut Scheduler, spare_attempts: u32) -> ApplicationId {
    scheduler.submit(0, "ann", Submission { spare_attempts, ..job(size(1, 0), size(1, 1)) }).unwrap()
}

#[test]
fn lost_masters_are_replaced_at_once_until_the_spares_are_used_and_the_first_loss_is_reported() {
    let mut scheduler = cluster(&[size(8, 8); 4]);
    let id = with_spares(&mut scheduler, 2);
    (0..3).for_each(|_| lose_master(&mut scheduler, id));
    let report = scheduler.application(id).unwrap();
    assert_eq!((report.state, report.attempts.len()), (ApplicationState::Failed, 3));
    assert!(report.exit.unwrap().message.contains(report.attempts[0].node.as_str()));
}

#[test]
fn a_programs_own_failure_uses_no_spare_and_comes_before_an_earlier_loss() {
    let mut scheduler = cluster(&[size(8, 8); 2]);
    let id = with_spares(&mut scheduler, 3);
    lose_master(&mut scheduler, id);
    scheduler.handle(0, Event::Master(id.attempt(2), ToResourceManager::Unregister(Exit::with_code(7))));
    assert_eq!(scheduler.application(id).unwrap().exit, Some(Exit::with_code(7)));
}

#[test]
fn an_attempt_with_no_node_to_go_to_waits_and_then_fails_with_the_first_cause() {
    let mut scheduler = cluster(&[size(8, 8)]);
    let id = with_spares(&mut scheduler, 3);
    lose_master(&mut scheduler, id);
    while let Some(deadline) = scheduler.next_deadline() {
        scheduler.handle(deadline, Event::Timeout);
    }
    let report = scheduler.application(id).unwrap();
    assert_eq!(report.finished_at, Some(30_000));
    let message = report.exit.unwrap().message;
    assert!(message.starts_with("node host0:1, which ran") && message.contains("no nodes"), "{message}");
}

#[test]
fn a_key_finds_only_its_users_application_that_runs_or_has_succeeded() {
    let mut scheduler = cluster(&[size(8, 8)]);
    for code in [1, 0] {
        let id = scheduler
            .submit(0, "ann", Submission { key: Some("k".into()), ..job(size(1, 0), size(1, 1)) })
            .unwrap();
        assert_eq!(
            [("ann", "k"), ("bob", "k"), ("ann", "x")].map(|(user, key)| scheduler.with_key(user, key)),
            [Some(id), None, None]
        );
        scheduler.handle(0, Event::End(id, Exit::with_code(code)));
        assert_eq!(scheduler.with_key("ann", "k"), (code == 0).then_some(id));
    }
}

#[test]
fn an_unhealthy_node_gets_nothing_and_those_who_wait_are_told() {
    let mut scheduler = cluster(&[size(8, 8)]);
    scheduler.handle(0, Event::NodeHealth(node(0), Some("its disk is full".into())));
    let id = with_spares(&mut scheduler, 0);
    let reason = scheduler.application(id).unwrap().waiting.unwrap();
    assert!(reason.contains("node host0:1 is unhealthy, since its disk is full"), "{reason}");
    scheduler.handle(0, Event::NodeHealth(node(0), None));
    assert_eq!(scheduler.application(id).unwrap().master_node, Some(node(0)));
}

#[test]
fn a_node_is_drained_once_its_containers_have_ended_and_its_blocks_have_moved() {
    let mut scheduler = cluster(&[size(8, 1), size(8, 1)]);
    let id = running(&mut scheduler, 3);
    let there = grants(&mut scheduler).into_iter().find(|grant| grant.node == node(1)).unwrap().container;
    scheduler.handle(0, Event::Drain { node: node(1), within: None });
    let warned = |action: &Action| {
        matches!(action, Action::TellMaster { message: FromResourceManager::Draining { .. }, .. })
    };
    assert!(actions(&mut scheduler).iter().any(warned));
    scheduler.handle(0, Event::ContainerEnded(there, Exit::with_code(0)));
    assert_eq!((grants(&mut scheduler), state(&scheduler, 1)), (Vec::new(), NodeState::Decommissioning));
    scheduler.handle(0, Event::Master(id.attempt(1), ToResourceManager::Vacated(node(1))));
    assert_eq!(state(&scheduler, 1), NodeState::Decommissioned);
    scheduler.handle(0, Event::Resume(node(1)));
    assert_eq!((grants(&mut scheduler).len(), state(&scheduler, 1)), (1, NodeState::Running));
}

#[test]
fn a_drain_that_runs_out_of_time_puts_the_node_out() {
    let mut scheduler = cluster(&[size(8, 1)]);
    let id = running(&mut scheduler, 0);
    scheduler.handle(0, Event::Drain { node: node(0), within: Some(500) });
    assert_eq!(scheduler.next_deadline(), Some(500));
    scheduler.handle(500, Event::Timeout);
    assert!(actions(&mut scheduler).contains(&Action::Disconnect(node(0))));
    assert!(scheduler.application(id).unwrap().exit.unwrap().message.contains("ran out of time to drain"));
}
