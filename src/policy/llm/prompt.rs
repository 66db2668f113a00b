//! What a request asks of a model.

use std::fmt;
use std::ops::Range;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::BYTES_A_TOKEN;

/// About the most that a model counts for an image, however many bytes it has.
const MAX_ATTACHMENT_BYTES: usize = 1600 * BYTES_A_TOKEN as usize;
const MAX_OPTIONS_BYTES: usize = 4096;

pub(crate) struct Prompt {
    /// An estimate, in tokens.
    pub(crate) input: u64,
    /// For each answer, if the request names it.
    max_output: Option<u64>,
    answers: u64,
    /// The response comes at once, and the model runs afterwards.
    pub(crate) is_background: bool,
    /// The edit of the body that makes its stream state its usage, if it would not.
    pub(crate) usage_edit: Option<(Range<usize>, String)>,
}

/// The fields that matter. A field that is given twice counts at its most costly.
#[derive(Default)]
struct Settings<'b> {
    max_output: Option<u64>,
    answers: u64,
    is_stream: bool,
    is_background: bool,
    stream_options: Option<&'b RawValue>,
}

impl Prompt {
    /// `path` is the upstream's, in its lenient reading. Any body has an estimate, JSON or not.
    pub(crate) fn read(body: &[u8], path: &str, asks_for_usage: bool) -> Self {
        let mut settings = Settings::default();
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let is_json = for_each_field(json, |name, value| settings.note(name, value));
        let ends_with = |endings: &[&str]| endings.iter().any(|ending| path.ends_with(ending));
        let wants_output = settings.is_stream || settings.max_output.is_some();

        // A multipart upload, such as sound, counts as one attachment, unless it is only stored.
        let is_upload = body.starts_with(b"--");
        let bytes =
            if is_upload { body.len().min(MAX_ATTACHMENT_BYTES) as u64 } else { text_bytes(body) };
        let only_stores = is_upload && ends_with(&["/files", "/parts"]);
        let only_counts = ends_with(&["/count_tokens", "/input_tokens", ":counttokens"]);
        let is_free = !wants_output && (only_stores || only_counts);
        let only_reads = ends_with(&["/embeddings", ":embedcontent", ":batchembedcontents"]);
        let lacks_usage = is_json && settings.is_stream && path.contains("/completions");
        Self {
            input: if is_free { 0 } else { bytes.div_ceil(BYTES_A_TOKEN) },
            max_output: if !wants_output && (only_counts || only_reads) {
                Some(0)
            } else {
                settings.max_output
            },
            answers: settings.answers.max(1),
            is_background: settings.is_background,
            usage_edit: (lacks_usage && asks_for_usage)
                .then(|| usage_edit(body, settings.stream_options))
                .flatten(),
        }
    }

    /// What to reserve for it. `max_output` stands in if it names none.
    pub(crate) fn most(&self, max_output: u32) -> u64 {
        let output = self.max_output.unwrap_or(max_output.into()).saturating_mul(self.answers);
        self.input.saturating_add(output).max(1)
    }
}

impl<'b> Settings<'b> {
    /// Servers differ in which spellings they take, so all are taken here.
    fn note(&mut self, name: &str, value: &'b RawValue) {
        let text = value.get().trim_matches('"');
        let count =
            || text.parse().ok().filter(|count| *count >= 1.0).map(|count: f64| count as u64);
        let is_on = !["false", "null", "0", ""].contains(&text);
        let is = |known: &&str| {
            let signs = name.bytes().filter(|byte| *byte != b'_');
            signs.map(|byte| byte.to_ascii_lowercase()).eq(known.bytes())
        };
        if ["maxtokens", "maxcompletiontokens", "maxoutputtokens"].iter().any(is) {
            self.max_output = self.max_output.max(count());
        } else if ["n", "bestof", "candidatecount"].iter().any(is) {
            self.answers = self.answers.max(count().unwrap_or(0));
        } else if is(&"stream") {
            self.is_stream |= is_on;
        } else if is(&"background") {
            self.is_background |= is_on;
        } else if name == "stream_options" {
            self.stream_options = Some(value);
        } else if is(&"generationconfig") {
            // Only one level down, so that nesting cannot make the work grow faster than the body.
            for_each_field(value.get().as_bytes(), |name, value| {
                if !value.get().starts_with('{') {
                    self.note(name, value);
                }
            });
        }
    }
}

/// None if the request asks for the usage itself.
fn usage_edit(body: &[u8], options: Option<&RawValue>) -> Option<(Range<usize>, String)> {
    let Some(options) = options.map(RawValue::get) else {
        let end = memchr::memrchr(b'}', body)?;
        return Some((end..end, r#","stream_options":{"include_usage":true}"#.into()));
    };
    let readable = Some(options).filter(|it| it.len() <= MAX_OPTIONS_BYTES);
    let mut fields: serde_json::Map<_, _> =
        readable.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    let start = body.element_offset(options.as_bytes().first()?)?;
    (fields.insert("include_usage".into(), true.into()) != Some(true.into()))
        .then(|| (start..start + options.len(), serde_json::Value::from(fields).to_string()))
}

/// The body's length, with each attachment cut down to what it may count as.
fn text_bytes(body: &[u8]) -> u64 {
    let (mut length, mut start, mut earlier) = (body.len(), 0, [&body[..0]; 2]);
    for quote in memchr::memchr_iter(b'"', body) {
        let piece = &body[std::mem::replace(&mut start, quote + 1)..quote];
        let [name, _colon] = earlier;
        if piece.len() > MAX_ATTACHMENT_BYTES
            && matches!(name, b"url" | b"image_url" | b"data" | b"file_data")
            && !piece.contains(&b' ')
        {
            length -= piece.len() - MAX_ATTACHMENT_BYTES;
        }
        earlier = [earlier[1], piece];
    }
    length as u64
}

/// Says whether the text is a JSON object. Nothing is kept, however many fields it has.
fn for_each_field<'b>(json: &'b [u8], visit: impl FnMut(&str, &'b RawValue)) -> bool {
    let mut reader = serde_json::Deserializer::from_slice(json);
    reader.deserialize_map(Fields(visit)).and_then(|()| reader.end()).is_ok()
}

struct Fields<F>(F);

impl<'b, F: FnMut(&str, &'b RawValue)> Visitor<'b> for Fields<F> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<M: MapAccess<'b>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some((name, value)) = map.next_entry::<String, _>()? {
            (self.0)(&name, value);
        }
        Ok(())
    }
}
