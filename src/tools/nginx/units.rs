//! nginx's sizes, times and rates in the gateway's words.

use super::directive::Directive;

pub(super) fn bytes(text: &str) -> Option<u64> {
    let text = text.to_lowercase();
    let units = [('k', 10), ('m', 20), ('g', 30)];
    let scaled = units.iter().find_map(|(unit, shift)| Some((text.strip_suffix(*unit)?, *shift)));
    let (number, shift) = scaled.unwrap_or((&text, 0));
    number.parse::<u64>().ok()?.checked_mul(1 << shift).filter(|size| *size < 1 << 62)
}

pub(super) fn size_in_words(bytes: u64) -> String {
    in_largest_unit(bytes, &[("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1)])
}

fn in_largest_unit(amount: u64, units: &[(&str, u64)]) -> String {
    let fitting = units.iter().find(|(_, size)| amount.is_multiple_of(*size));
    fitting.map(|(name, size)| format!("{}{name}", amount / size)).unwrap_or_default()
}

const DAY: u64 = 86_400_000;

pub(super) fn milliseconds(text: &str) -> Option<u64> {
    let (mut rest, mut total) = (Some(text.trim()).filter(|text| !text.is_empty())?, 0_u64);
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        let (unit, after) =
            after.split_at(after.bytes().take_while(u8::is_ascii_alphabetic).count());
        let unit = match unit {
            "ms" => 1,
            "s" | "" => 1000,
            "m" => 60_000,
            "h" => 3_600_000,
            "d" => DAY,
            "w" => 7 * DAY,
            "M" => 30 * DAY,
            "y" => 365 * DAY,
            _ => return None,
        };
        total = total.checked_add(number.parse::<u64>().ok()?.checked_mul(unit)?)?;
        rest = after.trim_start();
    }
    Some(total)
}

/// A time in `directive`, unless it is one that the gateway has no way to say.
pub(super) fn duration(directive: &Directive, text: &str) -> Option<String> {
    let length = directive.require(milliseconds(text), text, "a time such as `30s`")?;
    if length == 0 {
        directive.warn(format!(
            "the time of zero in `{}` is not carried over: the default applies",
            directive.name
        ));
        return None;
    }
    let units = [("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1)];
    Some(in_largest_unit(length.min(3650 * DAY), &units))
}

/// How many in how many seconds.
pub(super) fn requests(rate: &str) -> Option<(u64, u64)> {
    let (count, seconds) = match rate.strip_suffix("r/m") {
        Some(count) => (count, 60),
        None => (rate.strip_suffix("r/s").unwrap_or(rate), 1),
    };
    Some((count.parse::<u64>().ok().filter(|count| *count > 0)?.min(1_000_000_000), seconds))
}

pub(super) fn rate(text: &str) -> Option<String> {
    let (count, seconds) = requests(text)?;
    Some(format!("{count}/{}", if seconds == 1 { "s" } else { "min" }))
}
