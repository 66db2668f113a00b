//! The schedule, and the stored format.

use std::fs;

use rcgen::{CertificateParams, KeyPair, date_time_ymd};

use super::certificate::{Certificate, Millis, Pem};
use super::failure::Failure;
use super::record::{self, Record, Unreadable};
use super::schedule::{DAY, HOUR, Job, MINUTE, SECOND};
use super::sharing::fleet_id;
use super::storage::Storage;
use crate::config::Acme;
use crate::gateway::store::Seal;
use crate::gateway::tls::{CertificateState, ChallengeKind};
use crate::tools::fuzz::load;

/// 2030-01-01.
const START: Millis = 1_893_456_000_000;
const DIRECTORY: &str = "https://127.0.0.1:1/dir";
const NAME: &[u8] = include_bytes!("../../../tests/fixtures/v1-acme-name.json");
const ACCOUNT: &[u8] = include_bytes!("../../../tests/fixtures/v1-acme-account.json");

/// Obtained at `START`, and dated back by a day.
fn issued(life: Millis) -> Record {
    let (key, mut params) =
        (KeyPair::generate().unwrap(), CertificateParams::new(["a.test".into()]).unwrap());
    params.not_before = date_time_ymd(2029, 12, 31);
    params.not_after = date_time_ymd(2030, 1, 1) + std::time::Duration::from_millis(life);
    let chain = params.self_signed(&key).unwrap().pem();
    let pem = Pem { chain, key: key.serialize_pem(), obtained_ms: START };
    let mut record = Record::new("a.test");
    record.note_issued(Certificate::try_from(pem).unwrap(), None);
    record
}

/// The wait after each of so many failures, from `now` on.
fn waits(record: &mut Record, mut now: Millis, is_refusal: bool, count: usize) -> Vec<Millis> {
    let fail = |_| {
        let retry = record.note_failure(Failure { is_refusal, ..Failure::default() }, now);
        assert!(record.due(retry - 1) != Some(Job::Order) && record.due(retry) == Some(Job::Order));
        retry - std::mem::replace(&mut now, retry)
    };
    (0..count).map(fail).collect()
}

#[test]
fn renewal_is_due_with_a_third_of_the_life_left_or_half_of_a_short_one() {
    for (life, after) in
        [(90 * DAY, 60 * DAY), (45 * DAY, 30 * DAY), (6 * DAY, 3 * DAY), (10 * MINUTE, 5 * MINUTE)]
    {
        let record = issued(life);
        assert_eq!(
            [record.due(START + after - 1), record.due(START + after)],
            [Some(Job::Ask), Some(Job::Order)]
        );
        let states = [after, life - life / 6, life].map(|age| record.state(START + age));
        assert_eq!(
            states,
            [CertificateState::Valid, CertificateState::Expiring, CertificateState::Expired]
        );
    }
}

#[test]
fn advice_is_followed_within_bounds_and_a_bad_answer_changes_nothing() {
    let mut record = issued(90 * DAY);
    let mut advise = |from: Millis, to: Millis| {
        record.note_advice(Some((START + from..START + to, 0)), START);
        assert!(record.due(START + MINUTE - 1).is_none());
        record.renews_at().unwrap() - START
    };
    let chosen = advise(40 * DAY, 42 * DAY);
    assert!((40 * DAY..42 * DAY).contains(&chosen));
    assert_eq!([advise(40 * DAY, 42 * DAY), advise(DAY, DAY)], [chosen; 2]);
    assert_eq!([advise(0, 1), advise(99 * DAY, 100 * DAY)], [HOUR, 90 * DAY * 3 / 4]);
}

#[test]
fn refusals_back_off_by_minutes_and_hours_and_an_outage_by_seconds() {
    let refused = waits(&mut Record::new("a.test"), START, true, 100);
    assert_eq!(refused[..5], [2 * MINUTE, 15 * MINUTE, 30 * MINUTE, HOUR, HOUR]);
    assert_eq!(refused[23..26], [HOUR, 6 * HOUR, 6 * HOUR]);
    let away = waits(&mut Record::new("a.test"), START, false, 100);
    assert_eq!((&away[..3], away[99]), (&[5, 10, 20].map(|it| it * SECOND)[..], 10 * MINUTE));
}

#[test]
fn a_short_lived_certificate_gets_two_dozen_tries_before_it_ends() {
    for life in [10 * MINUTE, DAY, 6 * DAY] {
        let all = waits(&mut issued(life), START + life / 2, true, 24);
        assert!(all.iter().sum::<Millis>() <= life / 2);
    }
}

#[test]
fn a_wait_from_a_clock_that_was_far_ahead_is_not_kept() {
    let mut record = Record::new("a.test");
    record.note_failure(Failure::default(), START + 365 * DAY);
    assert_eq!(record.due(START), Some(Job::Order));
}

#[test]
fn a_later_failure_elsewhere_does_not_replace_a_certificate() {
    let mut failed = Record::new("a.test");
    failed.note_failure(Failure::default(), START + DAY);
    assert!(issued(90 * DAY).revision() > failed.revision());
}

fn settings() -> Acme {
    let text = "listeners = { address = '127.0.0.1:0', tls = 'acme' }
        routes = [{ hosts = ['a.test'], respond.body = 'hello' }]
        acme.directory = ' HTTPS://127.0.0.1:1/dir'
        redis = { url = 'redis://127.0.0.1:1', key_secret = '0123456789abcdef0123456789abcdef' }";
    load(text).acme.unwrap()
}

#[test]
fn a_folder_of_version_1_opens_for_its_own_name_and_ca_alone() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("127.0.0.1_1-1f384493cc9b");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("a.test.json"), NAME).unwrap();
    fs::write(folder.join("_account.json"), ACCOUNT).unwrap();
    let storage = Storage::open(root.path(), &settings()).unwrap();

    let found = storage.record("a.test").unwrap().unwrap();
    let backoff = found.backoff.as_ref().unwrap();
    assert_eq!(
        (found.challenge, backoff.failures, backoff.refusals),
        (Some(ChallengeKind::Http), 2, 1)
    );
    assert_eq!(
        (found.revision(), found.renews_at()),
        ((START, START + DAY), Some(START + 50 * DAY))
    );
    assert_eq!(record::encode(DIRECTORY, &found), NAME.trim_ascii_end());
    let account = storage.account().unwrap().unwrap();
    assert!(account.private_key().is_some() && account.url == "https://127.0.0.1:1/account/1");
    for (directory, name) in [("https://127.0.0.1:2/dir", "a.test"), (DIRECTORY, "b.test")] {
        assert_eq!(Record::decode(directory, name, NAME).err(), Some(Unreadable::Damaged));
    }
}

#[test]
fn a_record_of_version_1_in_redis_is_found_and_opens_with_the_secret_alone() {
    let line = include_str!("../../../tests/fixtures/v1-acme.redis").trim();
    let [name, _, value] = Vec::from_iter(line.split(' ')).try_into().unwrap();
    let (key, value) = (settings().fleet_key.unwrap(), hex::decode(value).unwrap());
    assert_eq!(name, format!("sluicegate:v1:@acme:{}", fleet_id(key, DIRECTORY)));
    assert_eq!(Seal(Some([0; 32])).open(value.clone()), None);
    assert_eq!(Seal(Some(key)).open(value).unwrap(), NAME);
}

#[test]
fn the_longest_name_can_be_stored() {
    let root = tempfile::tempdir().unwrap();
    let (storage, name) =
        (Storage::open(root.path(), &settings()).unwrap(), "a.".repeat(126) + "a");
    storage.save_record(&Record::new(&name)).unwrap();
    assert_eq!(storage.record(&name).unwrap().unwrap().name, name);
}
