//! What settings all over a file ask for, to be dealt with once it has been read.

use std::cell::RefCell;
use std::sync::Arc;

use super::report::Located;
use crate::policy::{Attribute, PublishedList};

#[derive(Default)]
pub(super) struct Mentions {
    /// Each use of one of [`Attribute::OF_CLIENT`], or of a client certificate.
    pub(super) attributes: RefCell<Vec<Located<Attribute>>>,
    /// Each URL of an address list, once.
    pub(super) address_urls: RefCell<Vec<(Located<String>, Arc<PublishedList>)>>,
}

impl Mentions {
    pub(super) fn add_attribute(&self, used: Located<&Attribute>) {
        if Attribute::OF_CLIENT.contains(used.value)
            || matches!(used.value, Attribute::ClientCert(_))
        {
            let Located { value, place } = used;
            self.attributes.borrow_mut().push(Located { value: value.clone(), place });
        }
    }

    /// Every mention of one URL gets the same list.
    pub(super) fn add_address_url(&self, url: Located<String>) -> Arc<PublishedList> {
        let mut known = self.address_urls.borrow_mut();
        if let Some((_, list)) = known.iter().find(|(other, _)| other.value == url.value) {
            return list.clone();
        }
        let list = Arc::<PublishedList>::default();
        known.push((url, list.clone()));
        list
    }

    pub(super) fn has_attribute(&self, attribute: &Attribute) -> bool {
        self.attributes.borrow().iter().any(|used| used.value == *attribute)
    }
}
