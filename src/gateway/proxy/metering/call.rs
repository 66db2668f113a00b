//! One call of a model, from its admission until its tokens are charged.

use super::counts::Counts;
use super::reader::TokenReader;
use crate::gateway::admission::Permit;
use crate::gateway::telemetry::RequestRecord;
use crate::http::RequestBody;
use crate::limit::Unit;
use crate::policy::Target;

pub(super) struct ModelCall {
    counts: Counts,
    /// The prompt's estimate.
    input: u64,
    held: u64,
    is_background: bool,
    /// The gateway has asked for the usage, and the client has not.
    pub(super) added_usage: bool,
}

impl ModelCall {
    pub(super) fn begin(target: &Target, counts: &Counts, body: &mut RequestBody) -> Option<Self> {
        let (prompt, edit) =
            (target.prompt()?, |(part, text): (_, String)| body.edit(part, text.as_bytes()));
        let max_outputs = target.limits_of(Unit::LlmTokens).map(|it| it.metering.max_output);
        let counts = counts.only(|it| it.limit.counts(Unit::LlmTokens));
        // The client decides these figures, and must not put a key that others share in debt by them.
        let capped = |tokens: u64| tokens.min(counts.capacity());
        Some(Self {
            input: capped(prompt.input),
            held: capped(prompt.most(max_outputs.min().unwrap_or_default())),
            is_background: prompt.is_background,
            added_usage: prompt.usage_edit.clone().is_some_and(edit),
            counts,
        })
    }

    /// An estimate may be too high and a charge is final, so until the end more is only held.
    pub(super) fn keep_up(&mut self, reader: &TokenReader, permit: &mut Permit) {
        let (tokens, _) = reader.usage.tokens(self.input, false);
        if tokens > self.held {
            self.held = tokens.max(self.held + self.held / 4);
            permit.hold_tokens(self.held);
        }
    }

    /// Counts its tokens, and returns them for the permit to be charged. There is no `reader`
    /// before the response's head.
    pub(super) fn end(self, reader: Option<&TokenReader>, record: &RequestRecord) -> u64 {
        let tokens = reader.map_or(self.input, |reader| {
            match reader.usage.tokens(self.input, reader.is_broken) {
                (tokens, true) => tokens,
                (tokens, false) if self.is_background => tokens.max(self.held),
                (tokens, false) => {
                    if tokens > 0 && reader.is_over() {
                        self.counts.ids().for_each(|limit| record.note_missing_cost(limit));
                    }
                    tokens
                }
            }
        });
        self.counts.note_charged(tokens);
        self.counts.note_used(Unit::LlmTokens, tokens);
        tokens
    }
}
