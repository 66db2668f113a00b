//! The way back from an upstream's paths to the client's.

use super::path::Reading;
use super::{PathPattern, Rewrite, Target};

/// What `replace_prefix` did to one request.
pub(crate) struct PrefixSwap<'a> {
    /// The client's own bytes.
    public: &'a str,
    private: &'a str,
    pattern: &'a PathPattern,
}

impl Target<'_, '_> {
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
