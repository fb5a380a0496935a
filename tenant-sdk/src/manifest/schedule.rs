//! Cron expressions.

use std::fmt;
use std::str::FromStr;

use croner::Cron;
use croner::parser::{CronParser, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::Invalid;
use crate::text_type::{refuse, serde_as_text};

/// A cron expression in UTC: five fields, six with seconds first, or a nickname such as `@daily`.
#[derive(Clone, Debug)]
pub struct Schedule {
    text: String,
    cron: Cron,
}

serde_as_text!(Schedule, "a cron expression, such as \"*/5 * * * *\"");

impl Schedule {
    /// The expression, with single spaces. The function gets it in `linguine-cron`.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The first time after `time` at which the schedule fires.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let whole_second = Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(TimeZone::UTC);
        self.cron.find_next_occurrence(&whole_second, false).ok().map(|next| next.timestamp())
    }
}

impl FromStr for Schedule {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let schedule = match CronParser::builder().year(Year::Disallowed).build().parse(&text) {
            Ok(cron) => Self { text, cron },
            Err(error) => refuse!(
                "{text:?} is not a cron expression ({}): write MINUTE HOUR DAY MONTH WEEKDAY, such as \"*/5 * * * *\"",
                error.to_string().trim_end_matches('.').escape_debug()
            ),
        };
        if schedule.next_after(Timestamp::UNIX_EPOCH).is_none() {
            refuse!("{:?} never fires: check its day and month", schedule.text);
        }
        Ok(schedule)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl PartialEq for Schedule {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Schedule {}
