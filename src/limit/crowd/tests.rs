use super::*;

fn request(crowd: &mut Crowd, client: u64, agent: &str, path: &str) {
    let traits = Traits::new(|kind| match kind {
        Trait::UserAgent => Some(agent.as_bytes().into()),
        Trait::PathStart => Some(path.as_bytes().into()),
        _ => None,
    });
    if crowd.count() {
        crowd.observe(Key::from_bits(client), &traits);
    }
}

/// A page of 20 requests, whose last 10 are images.
fn load_page(crowd: &mut Crowd, client: u64) {
    (0..20)
        .for_each(|nth| request(crowd, client, "Firefox", if nth < 10 { "/" } else { "/images" }));
}

const CALM_SECONDS: u64 = 200;

fn after_calm() -> Crowd {
    let mut crowd = Crowd::new(0, 0);
    for second in 1..=CALM_SECONDS {
        load_page(&mut crowd, second);
        crowd.tick(false, second * SECOND);
    }
    crowd
}

#[test]
fn what_only_follows_a_page_has_its_full_usual_share_also_after_a_restart() {
    let (running, mut restarted) = (after_calm(), Crowd::new(0, CALM_SECONDS * SECOND));
    let stored = serde_json::to_string(running.usual()).unwrap();
    restarted.restore(serde_json::from_str(&stored).unwrap());
    for mut crowd in [running, restarted] {
        for second in 1..10 {
            (0..1000).for_each(|bot| request(&mut crowd, bot, "Firefox", "/images"));
            crowd.tick(true, (CALM_SECONDS + second) * SECOND);
        }
        let surge = crowd.surges().next().unwrap();
        let [images] = &surge.traits[..] else { panic!("{surge:?}") };
        assert_eq!((&images.value, images.usual_share), (&TraitValue::Is("/images".into()), 0.5));
    }
}

#[test]
fn one_visitors_page_is_no_surge() {
    let mut crowd = after_calm();
    (0..39).for_each(|_| request(&mut crowd, 0, "Rare", "/gallery"));
    crowd.tick(true, (CALM_SECONDS + 2) * SECOND);
    assert_eq!(crowd.surges().count(), 0);
}

#[test]
fn the_tables_stay_bounded_under_endless_distinct_values() {
    let (mut crowd, mut clients, mut largest) = (Crowd::new(0, 0), 0.., [0; 2]);
    for tick in 1..=120 {
        for client in clients.by_ref().take(5000) {
            if crowd.count() {
                let value = |_| Some(client.to_string().into_bytes().into());
                crowd.observe(Key::from_bits(client), &Traits::new(value));
                largest[0] = crowd.recent.largest_table().max(largest[0]);
            }
        }
        // Of the 20,000 requests of a second.
        assert!(crowd.clients.len() < 2000 && crowd.tick.samples.len() < 500);
        crowd.tick(tick > 80, tick * TICK);
        largest[1] = crowd.usual.largest_table().max(largest[1]);
        assert!(crowd.unlearned.len() as Nanos <= LEARNED_AFTER / TICK);
    }
    assert!(largest[0] == 512 && (513..=1024).contains(&largest[1]), "{largest:?}");
}
