//! A request's own copy of its account, in memory that its worker's requests use in turn.

use std::cell::RefCell;

use super::counts::Account;

const MAX_SPARES: usize = 1024;
const MAX_SPARE_BYTES: usize = 1024;

type Names = Box<[String; 3]>;

thread_local! {
    static SPARES: RefCell<Vec<Names>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub(crate) struct KeptAccount(Option<Names>);

impl KeptAccount {
    pub(crate) fn new(Account { consumer, plan, route }: Account) -> Self {
        let mut names = SPARES.with_borrow_mut(Vec::pop).unwrap_or_default();
        for (kept, name) in names.iter_mut().zip([consumer, plan, route]) {
            name.clone_into(kept);
        }
        Self(Some(names))
    }

    pub(crate) fn get(&self) -> Option<Account<'_>> {
        self.0.as_deref().map(|[consumer, plan, route]| Account { consumer, plan, route })
    }
}

impl Drop for KeptAccount {
    fn drop(&mut self) {
        let is_small =
            |names: &Names| names.iter().map(String::capacity).sum::<usize>() <= MAX_SPARE_BYTES;
        if let Some(names) = self.0.take().filter(is_small) {
            SPARES.with_borrow_mut(|spares| {
                if spares.len() < MAX_SPARES {
                    spares.push(names);
                }
            });
        }
    }
}
