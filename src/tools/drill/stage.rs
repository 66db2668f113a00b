//! What the clients of a running scenario share.

use std::cell::RefCell;
use std::rc::Rc;

use tokio::sync::watch;

use super::Scenario;
use super::request::Form;
use super::tally::Counts;
use super::wire::Dialler;

/// What the clients of a scenario share.
pub(super) struct Stage {
    pub(super) scenario: Scenario,
    pub(super) form: Form,
    pub(super) dialler: Dialler,
    pub(super) counts: Rc<RefCell<Counts>>,
    /// Tells the polite clients to send no more.
    pub(super) is_ending: watch::Sender<bool>,
}
