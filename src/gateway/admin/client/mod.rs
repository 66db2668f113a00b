//! `/api/v1/client` and `/api/v1/client/unblock`: one client, across all that can refuse it.
//!
//! The client is named in the body, since it may be a secret key and proxies log URLs.

mod reasons;
mod search;
mod standing;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tracing::info;

use super::answer::{self, Outcome, Problem};
use super::counts::Counts;
use super::fleet::Peers;
use super::input::Fields;
use super::keys;
use crate::gateway::clock;
use crate::gateway::shield::Shield;
use crate::limit::{MILLISECOND, OnFailure};
use reasons::{Reason, Remedy};
use search::Client;
use standing::Standing;

/// Among more, the search for a similar name would take too long.
const MAX_CONSUMERS_COMPARED: usize = 10_000;
const MAX_TYPOS: usize = 2;

pub(super) struct Inquiry<'p> {
    text: String,
    limit: Option<usize>,
    counts: &'p Counts<'p>,
    shield: &'p Shield,
    peers: Peers,
}

impl<'p> Inquiry<'p> {
    pub(super) fn new(
        body: &Fields,
        counts: &'p Counts<'p>,
        shield: &'p Shield,
        peers: Peers,
    ) -> Result<Self, Problem> {
        body.allow(&["client", "limit"])?;
        let text = body.required("client", "an address, a name, a key or a key's id", |text| {
            Some(text.as_str()?.trim().to_owned()).filter(|text| !text.is_empty())
        })?;
        let limit = body.optional("limit", "the name of a limit", |name| {
            counts.snapshot.policy.limits.element_offset(counts.limit_named(name.as_str()?)?)
        })?;
        Ok(Self { text, limit, counts, shield, peers })
    }

    pub(super) async fn look(&self) -> Outcome {
        answer::ok(&self.examine().await.0)
    }

    /// Lifts what refuses the client and can be lifted, and answers with how it stands then.
    pub(super) async fn unblock(&self) -> Outcome {
        let (mut cleared, mut is_local) = (Vec::new(), false);
        for reason in self.examine().await.1 {
            let Some(remedy) = &reason.remedy else { continue };
            // It fails only in Redis, and this gateway's own memory decides while that is away.
            is_local |= self.apply(remedy).await.is_err();
            cleared.push(reason.detail);
        }
        let (mut after, _) = self.examine().await;
        after["cleared"] = cleared.into();
        after["only_here"] = is_local.into();
        answer::ok(&after)
    }

    async fn apply(&self, remedy: &Remedy<'p>) -> Result<(), Problem> {
        let (counts, snapshot) = (self.counts, self.counts.snapshot);
        match remedy {
            Remedy::Reset(limit, subject) => {
                keys::forget(limit, std::slice::from_ref(subject), counts).await?;
            }
            Remedy::Pardon(limit, key) => {
                counts.pardon(limit, *key).await?;
                info!("admin: the ban {}~{key} is lifted", limit.limit.name);
            }
            Remedy::Lift(network) => {
                snapshot.bans.networks.lift(network, clock::now());
                snapshot.bans.enforce(clock::now());
                info!("admin: the ban on {network} is lifted");
            }
            Remedy::Forget(address) => {
                self.shield.forget(self.shield.source(*address, &snapshot.server));
                info!("admin: the shield has forgotten {address}");
            }
        }
        Ok(())
    }

    async fn examine(&self) -> (Value, Vec<Reason<'p>>) {
        let (snapshot, now) = (self.counts.snapshot, clock::now());
        let client = Client::find(snapshot, &self.peers, (&self.text, self.limit), now);
        let standings = standing::standings(&client, self.counts, now).await;
        let bans = standing::bans(&client, self.counts).await;
        let reasons = reasons::all(&client, (&standings, &bans), (snapshot, self.shield), now);
        let is_known = client.is_someone() || !standings.is_empty();
        let is_unsure = client.is_partial() || self.peers.error.is_some();
        let verdict = match &reasons[..] {
            some if some.iter().any(|reason| reason.is_certain) => "refused",
            [_, ..] => "at_risk",
            [] if is_unsure || standings.iter().any(|it| it.without_redis.is_some()) => "unsure",
            [] if is_known => "clear",
            [] => "unknown",
        };
        let refusals = client.refusals.iter().map(|refusal| {
            let mut row = json!(refusal.row);
            row["gateway"] = json!(refusal.gateway);
            row["ago_ms"] = (refusal.ago / MILLISECOND).into();
            row
        });
        let described = json!({
            "verdict": verdict,
            "reasons": reasons.iter().map(Reason::describe).collect::<Value>(),
            "notes": self.notes(&client, &standings, is_known),
            "addresses": client.real_addresses(),
            "consumers": client.consumers,
            "limits": standings.iter().map(|standing| standing.describe(now)).collect::<Value>(),
            "refusals": refusals.collect::<Value>(),
        });
        (described, reasons)
    }

    /// What the answer cannot vouch for.
    fn notes(&self, client: &Client, standings: &[Standing], is_known: bool) -> BTreeSet<String> {
        let mut notes: BTreeSet<_> = self.peers.error.iter().cloned().collect();
        for Standing { count, without_redis, .. } in standings {
            let (limit, name) = (&count.limit.limit, &count.limit.limit.name);
            notes.extend(match without_redis {
                Some(OnFailure::Local) => Some(format!(
                    "while Redis is away, each gateway counts its own share of `{name}`; the count \
                     in Redis applies again when it is back"
                )),
                Some(OnFailure::Allow) => Some(format!(
                    "while Redis is away, `{name}` lets requests pass, unless it had refused them \
                     before; the count in Redis applies again when it is back"
                )),
                None if limit.redis.is_none() && !self.peers.gateways.is_empty() => Some(format!(
                    "each gateway counts `{name}` alone, and this is only this one's count"
                )),
                _ => None,
            });
        }
        if client.is_partial() {
            notes.insert("there are too many limits to look at them all".into());
        }
        notes.extend(self.similar_name().filter(|_| !is_known));
        notes
    }

    fn similar_name(&self) -> Option<String> {
        let listed = &self.counts.snapshot.policy.consumers.as_ref()?.list;
        let names = listed.iter().map(|consumer| &consumer.name).take(MAX_CONSUMERS_COMPARED);
        let mut close = names.filter(|name| name.len().abs_diff(self.text.len()) <= MAX_TYPOS);
        let name = close.find(|name| strsim::osa_distance(name, &self.text) <= MAX_TYPOS)?;
        Some(format!("there is a consumer named `{name}`"))
    }
}
