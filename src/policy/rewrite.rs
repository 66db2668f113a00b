//! The path that an upstream gets, and the way back from its paths to the client's.

use std::borrow::Cow;

use super::path::{self, Reading};
use super::{Escape, PathPattern, Rejection, Rewrite, Target};

/// What `replace_prefix` did to one request.
pub(crate) struct PrefixSwap<'a> {
    /// The client's own bytes.
    public: &'a str,
    private: &'a str,
    pattern: &'a PathPattern,
}

impl Target<'_, '_> {
    /// The path and query that the upstream gets.
    pub(crate) fn upstream_target(&self) -> Result<Cow<'_, str>, Rejection> {
        let (uri, path) = (&self.request.head.uri, &self.request.path);
        let mut target = match (&self.route.rewrite, &path.raw, uri.path_and_query()) {
            (None, Cow::Borrowed(_), Some(sent)) if sent.as_str().starts_with('/') => {
                return Ok(sent.as_str().into());
            }
            (None, raw, _) => raw.to_string(),
            (Some(Rewrite::ReplacePrefix(prefix)), ..) => self.with_prefix(prefix),
            (Some(Rewrite::Whole(template)), ..) => template.render(self.scope(), Escape::Url),
        };
        let new_path = target.split_once('?').map_or(&*target, |(path, _)| path);
        if path::has_dot_segment(new_path) {
            return Err(path::HIDDEN_DOTS);
        }
        if let Some(query) = uri.query() {
            target.push(if target.contains('?') { '&' } else { '?' });
            target.push_str(query);
        }
        Ok(target.into())
    }

    fn with_prefix(&self, prefix: &str) -> String {
        let plain = self.request.path.as_read(Reading::Plain);
        let rest = self.request.path.raw_part(self.route.path.matched_length(plain)..plain.len());
        let prefix = if rest.starts_with('/') { prefix.trim_end_matches('/') } else { prefix };
        format!("{prefix}{rest}")
    }

    pub(crate) fn prefix_swap(&self) -> Option<PrefixSwap<'_>> {
        let Some(Rewrite::ReplacePrefix(private)) = &self.route.rewrite else { return None };
        let (path, pattern) = (&self.request.path, &self.route.path);
        let public = path.raw_part(0..pattern.matched_length(path.as_read(Reading::Plain)));
        Some(PrefixSwap { public, private, pattern })
    }
}

impl PrefixSwap<'_> {
    /// The path by which a client reaches the upstream's `path` on this route, if there is one.
    pub(crate) fn public_path(&self, path: &[u8]) -> Option<Vec<u8>> {
        let PathPattern::Prefix(pattern) = self.pattern else {
            return (path == self.private.as_bytes()).then(|| self.public.into());
        };
        let rest = path.strip_prefix(self.private.trim_end_matches('/').as_bytes())?;
        let splits_segment =
            pattern.ends_with('*') && !pattern.ends_with("/*") && !self.private.ends_with('/');
        (splits_segment || ends_segment(rest))
            .then(|| [self.public.trim_end_matches('/').as_bytes(), rest].concat())
    }

    /// Whether the upstream seems to know the public prefix, and has put it in `path` itself.
    pub(crate) fn is_public(&self, path: &[u8]) -> bool {
        let [public, private] = [self.public, self.private].map(|it| it.trim_end_matches('/'));
        public.len() > private.len()
            && path.strip_prefix(public.as_bytes()).is_some_and(ends_segment)
    }
}

fn ends_segment(rest: &[u8]) -> bool {
    matches!(rest.first(), None | Some(b'/'))
}
