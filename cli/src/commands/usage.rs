//! `linguine invocations`, `usage` and `invoice`.

use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use billing::{Findings, Invocation, InvocationId, Invoice, Month, UsageReport, UsageRow};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::Serialize;
use serde_json::json;
use tenant_sdk::Name;
use tenant_sdk::client::Method;
use tenant_sdk::units::Span;

use crate::context::Context;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a record of each call, newest first
    Invocations(Invocations),
    /// Show totals by tenant and function
    Usage(Usage),
    /// Price a tenant's usage in a month
    Invoice {
        /// In UTC [default: this month, so far]
        #[arg(long, value_name = "YYYY-MM")]
        month: Option<Month>,
        /// Print the lines as CSV
        #[arg(long, conflicts_with = "json")]
        csv: bool,
    },
}

impl Command {
    pub fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Invocations(command) => command.run(context),
            Self::Usage(command) => command.run(context),
            Self::Invoice { month, csv } => invoice(context, month.unwrap_or(Month::of(Timestamp::now())), csv),
        }
    }
}

#[derive(clap::Args)]
pub struct Invocations {
    /// Only this function's
    name: Option<Name>,
    /// A time, a date in UTC, or an age such as 15m
    #[arg(long, value_name = "T")]
    since: Option<Moment>,
    /// The most records to show
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    /// Only the call whose response had this linguine-invocation header
    #[arg(long)]
    id: Option<InvocationId>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

impl Invocations {
    fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let mut all = Findings::default();
        while all.items.len() < self.limit {
            let limit = (self.limit - all.items.len()).min(Findings::MOST);
            let request = client.request(Method::GET, "/invocations").query(&[("function", &self.name)]);
            let request = request.query(&[("since", self.since)]).query(&[("id", self.id), ("after", all.next)]);
            let Findings { items, next, warnings } = client.json(request.query(&[("limit", limit)]))?;
            all.items.extend(items);
            (all.next, all.warnings) = (next, warnings);
            if next.is_none() {
                break;
            }
        }
        output::warn(&all.warnings)?;
        if self.csv {
            let columns = "id time tenant function version status outcome cycles guest_cycles host_cycles \
                           cycles_per_second cpu_ns wall_ns queued_ns waiting_ns paused_ns memory_bytes bytes_in \
                           bytes_out parent";
            return csv(columns, &all.items);
        }
        let headings = ["TIME", "ID", "TENANT", "FUNCTION", "STATUS", "OUTCOME", "CYCLES", "CPU", "WALL", "MEMORY"];
        let row = |call: &Invocation| {
            [
                output::time(call.time),
                call.id.to_string(),
                call.tenant.clone(),
                format!("{} v{}", call.function, call.version),
                if call.status == 0 { "-".into() } else { call.status.to_string() },
                call.outcome.to_string(),
                call.cycles.to_string(),
                time_taken(call.cpu_ns),
                time_taken(call.wall_ns),
                output::size(call.memory_bytes),
            ]
        };
        context.list(&all.items, headings, row, "There are no such invocations.")
    }
}

#[derive(Serialize, clap::Args)]
pub struct Usage {
    /// Only this function's
    #[arg(value_name = "NAME")]
    function: Option<Name>,
    /// A time, a date in UTC, or an age such as 15m; rounded down to a minute
    #[arg(long, value_name = "T")]
    since: Option<Moment>,
    /// The same, rounded up
    #[arg(long, value_name = "T")]
    until: Option<Moment>,
    /// A row for each minute, hour or month
    #[arg(long, value_parser = ["minute", "hour", "month"])]
    by: Option<String>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    #[serde(skip)]
    csv: bool,
}

impl Usage {
    fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let UsageReport { items, warnings } = client.json(client.request(Method::GET, "/usage").query(&self))?;
        output::warn(&warnings)?;
        if self.csv {
            return csv(&UsageRow::csv_columns(self.by.is_some()), &items);
        }
        let first = if self.by.is_some() { "START, TENANT" } else { "TENANT" };
        let headings = [first, "FUNCTION", "INVOCATIONS", "ERRORS", "CYCLES", "CPU", "GB-SECONDS", "OUT"];
        let row = |row: &UsageRow| {
            [
                row.start.map_or(row.tenant.clone(), |start| format!("{} {}", output::time(start), row.tenant)),
                row.function.clone(),
                row.invocations.to_string(),
                row.errors.to_string(),
                row.cycles.to_string(),
                time_taken(row.cpu_ns.max(0) as u64),
                row.memory_gb_seconds.to_string(),
                output::size(row.bytes_out.max(0) as u64),
            ]
        };
        context.list(&items, headings, row, "There is no such usage.")
    }
}

fn invoice(context: &Context, month: Month, as_csv: bool) -> Result<()> {
    let invoice: Invoice = context.client()?.get(&format!("/invoices/{month}"))?;
    let Invoice { tenant, currency, lines, total, due, warnings, .. } = &invoice;
    output::warn(warnings)?;
    if as_csv {
        let mut rows: Vec<_> = lines.iter().map(|line| json!(line)).collect();
        for row in &mut rows {
            (row["tenant"], row["currency"]) = (json!(tenant), json!(currency));
        }
        return csv("tenant plan since item quantity free price amount currency", &rows);
    }
    let rows = lines.iter().map(|line| {
        let [quantity, free, price, amount] =
            [line.quantity, line.free, line.price, line.amount].map(|it| it.to_string());
        let plan = line.plan.as_deref().unwrap_or("-").to_owned();
        [plan, output::time(line.since), line.item.to_string(), quantity, free, price, amount]
    });
    let table = output::table(["PLAN", "SINCE", "ITEM", "QUANTITY", "FREE", "PRICE", "AMOUNT"], rows);
    let table = if lines.is_empty() { "There is no usage." } else { &table };
    context.print(&invoice, format_args!("{tenant}, {month}\n\n{table}\n\nTotal: {total}\nDue:   {due} {currency}"))
}

/// Prints the fields of `rows` that `columns` names, with spaces between.
fn csv(columns: &str, rows: &[impl Serialize]) -> Result<()> {
    let columns: Vec<_> = columns.split_whitespace().collect();
    output::bytes(&billing::export::csv(&columns, rows.iter().map(|row| json!(row))))
}

fn time_taken(nanoseconds: u64) -> String {
    format!("{:.1?}", Duration::from_nanos(nanoseconds))
}

/// A time as a person types it.
#[derive(Clone, Copy, Serialize)]
struct Moment(Timestamp);

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let civil = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
        let age = || Timestamp::now().checked_sub(text.parse::<Span>().ok()?.0).ok();
        let moment = text.parse().ok().or_else(civil).or_else(age);
        moment
            .map(Self)
            .ok_or_else(|| "write a time such as 2027-01-02T15:04:05Z, a date, or an age such as 15m".into())
    }
}
