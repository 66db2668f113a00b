//! The limit core: algorithms, key tables, waiting lines, bans and reservations.
//!
//! It does no I/O and reads no clock. Time is an argument and a wait is a return value.

mod algorithm;
mod auto;
mod ban;
mod claim;
mod counts;
mod crowd;
mod durations;
mod fair;
mod fallback;
mod handover;
mod key;
mod kind;
mod line;
mod load;
mod memory;
mod named;
mod redis_line;
mod reservation;
mod rule;
mod shard;
mod share;
mod slot_times;
mod slots;
mod stored;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod time;
mod ttl_map;
mod unit;

pub(crate) use auto::Flight;
pub(crate) use ban::{BanRule, BanScope};
pub(crate) use claim::{Claim, Claims};
pub(crate) use crowd::{Crowd, LONGEST_TRAIT, Surge, SurgeTrait, Trait, TraitValue, Traits};
pub(crate) use fair::{Applicant, Turn, TurnStatus};
pub(crate) use handover::{Call, InProgress, Predecessor, Reply, Successor};
pub(crate) use key::{Key, KeyHasher};
pub(crate) use kind::Kind;
pub(crate) use load::{Learned, LoadControl};
pub(crate) use memory::Memory;
pub(crate) use named::{Charging, Limit, OnFailure, RedisStore};
pub(crate) use redis_line::RedisPlace;
pub(crate) use reservation::{Denial, Goal, Reservation, Step};
pub(crate) use rule::{LONGEST_REFILL, Period, Queue, Quota, Rate, Rule};
pub(crate) use shard::{CATCH_UP, Standing};
pub(crate) use share::{Portion, Resource, Share};
pub(crate) use stored::{Batch, Selection, Stored, Taken};
pub(crate) use time::{DAY, HOUR, MILLISECOND, MINUTE, NEVER, Nanos, SECOND, whole_seconds};
pub(crate) use ttl_map::{Expiring, TtlMap};
pub(crate) use unit::{Unit, Units};
