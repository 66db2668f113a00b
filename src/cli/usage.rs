//! `sluicegate usage`.

use std::io::{Write, stderr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use tokio::runtime::{Builder, LocalOptions};
use tokio::task::JoinSet;

use super::arguments::WRONG_ARGUMENTS;
use super::output;
use crate::config::{Origin, Report};
use crate::gateway::store::redis::Fleet;
use crate::gateway::store::usage::{self, Ledger, Query, Role};

/// The exit status of a report that may lack counts.
const PARTIAL: u8 = 3;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The configuration file that the gateway runs with
    #[arg(short, long, value_name = "FILE", default_value = super::arguments::DEFAULT_FILE)]
    config: PathBuf,
    /// The first day, in UTC, or a whole hour such as 2026-12-01T00:00-05:00 [default: this month's first]
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// The report ends just before this [default: next month's first]
    #[arg(long, value_name = "DATE")]
    to: Option<String>,
    /// A row for each day or hour, plan and route, such as day,route
    #[arg(long, value_name = "LIST")]
    by: Vec<String>,
    /// Only this consumer
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    consumer: Option<String>,
    /// Also the requests that have no consumer
    #[arg(long)]
    anonymous: bool,
    /// json or csv
    #[arg(long, default_value = "json")]
    format: String,
}

impl Arguments {
    fn query(&self) -> Result<Query, String> {
        let by = Some(self.by.join(",")).filter(|_| !self.by.is_empty());
        let query = Query::parse(|name| match name {
            "from" => self.from.as_deref(),
            "to" => self.to.as_deref(),
            "by" => by.as_deref(),
            "consumer" => self.consumer.as_deref(),
            "anonymous" => self.anonymous.then_some("true"),
            "format" => Some(&self.format),
            _ => None,
        });
        query.map_err(|(name, wanted)| format!("--{name} must be {wanted}"))
    }
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode, String> {
    let query = match arguments.query() {
        Ok(query) => query,
        Err(mistake) => {
            output::complain(&mistake);
            return Ok(WRONG_ARGUMENTS.into());
        }
    };
    let mistakes = Report::default();
    let Some(config) = output::load(&Origin::File(arguments.config.clone()), &mistakes) else {
        return Ok(ExitCode::FAILURE);
    };
    let file = config.usage_file.ok_or("no usage is kept; add `[usage]` with `file`")?.value;
    let key = config.redis.as_ref().and_then(|redis| redis.usage_key());
    let fleet = config.redis.map(|settings| Arc::new(Fleet::new(settings, &mistakes)));
    if mistakes.has_mistakes() {
        output::show(&mistakes);
        return Ok(ExitCode::FAILURE);
    }

    let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default());
    let runtime = runtime.map_err(|error| error.to_string())?;
    let report = runtime.block_on(read(&file, fleet, key, query));
    runtime.shutdown_background();
    let report = report?;
    let printed = output::print(|out| report.write(out));
    for gap in &report.gaps {
        writeln!(stderr(), "warning: the report is partial: {}", gap.detail).ok();
    }
    Ok(if printed == ExitCode::SUCCESS && !report.gaps.is_empty() {
        PARTIAL.into()
    } else {
        printed
    })
}

/// It brings the file up to date as a gateway would, so none has to be running here.
async fn read(
    file: &Path,
    fleet: Option<Arc<Fleet>>,
    key: Option<[u8; 32]>,
    query: Query,
) -> Result<usage::Report, String> {
    if file.try_exists().is_ok_and(|exists| !exists) {
        return Err(format!("there is no {}; the gateway makes it as it starts", file.display()));
    }
    let ledger = Ledger::open(file, Role::Reader).map_err(|error| {
        format!("cannot open {}: {error}; run this as the gateway's user", file.display())
    })?;
    let mut tasks = JoinSet::new();
    if let Some(fleet) = &fleet {
        fleet.find_servers(&mut tasks).await;
    }
    ledger.share(fleet, key).await;
    let report = ledger.report(query).await;
    ledger.stop().await?;
    report
}
