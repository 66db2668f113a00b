//! A limit's `unit`, and the settings that belong to one.

use super::allowance::AMOUNT;
use super::forms::{Choice, Flag, Number};
use super::reader::Table;
use super::setting::{Declaration, section};
use super::units::parse_rate_of;
use crate::limit::{Kind, Period, Unit};
use crate::policy::{Direction, Metering};

section!(UNIT {
    unit: Choice<Unit>(&UNITS) = "requests" => "What it counts: `requests`, or [`llm_tokens`, `bytes` or `messages`](units.md).";
    max_output: Number<u32>(1, u32::MAX) = 1024 => "For tokens: the output that is reserved for a request that names no maximum.";
    include_usage: Flag = true => "For tokens: whether an OpenAI-style chat stream is asked to state its usage. Turn it off if the upstream refuses `stream_options`.";
    direction: Choice<Option<Direction>>(&DIRECTIONS) = "both" => "For bytes: `upload`, `download`, or `both` in one count.";
});
const UNITS: [(&str, Unit); 4] =
    [named(Unit::Requests), named(Unit::LlmTokens), named(Unit::Bytes), named(Unit::Messages)];
const DIRECTIONS: [(&str, Option<Direction>); 3] =
    [("both", None), ("upload", Some(Direction::Upload)), ("download", Some(Direction::Download))];

const fn named(unit: Unit) -> (&'static str, Unit) {
    (unit.name(), unit)
}

pub(super) fn read(table: &Table, unit: Unit) -> Metering {
    let owners: [(&Declaration, _); _] = [
        (&UNIT.max_output, Unit::LlmTokens),
        (&UNIT.include_usage, Unit::LlmTokens),
        (&UNIT.direction, Unit::Bytes),
    ];
    for (setting, owner) in owners {
        if let Some(given) = table.get(setting).filter(|_| owner != unit) {
            let help = format!("set `unit = \"{}\"`, or leave it out", owner.name());
            given.mistake(format!("`{}` is not for {}", setting.name, unit.name()), help);
        }
    }
    Metering {
        max_output: table.value(&UNIT.max_output),
        includes_usage: table.value(&UNIT.include_usage),
        direction: table.value(&UNIT.direction),
    }
}

/// So much a month can only mean a quota.
pub(super) fn algorithm_for(table: &Table, unit: Unit) -> Option<Kind> {
    let rate = table.get(&AMOUNT.rate).filter(|rate| unit != Unit::Requests && rate.is_text())?;
    let period = parse_rate_of(unit, &rate.text()?).ok()?.period;
    (period == Period::Month).then_some(Kind::FixedWindow)
}
