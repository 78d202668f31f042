//! `jev evaluate`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::ensure;

use super::{ConfigArg, Exit};
use crate::mining::Redactor;
use crate::offline::{ReadSummary, Selection, score_selected};
use crate::report::html::HtmlReport;
use crate::report::{Gate, JsonReport, JunitReport, ProgressBar, Report, Summary, TextReport, plain};

/// Score trace files
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Files, folders, or `-` for standard input. Formats are told by content
    #[arg(long, short, alias = "trace", value_name = "PATH", required = true, num_args = 1..)]
    traces: Vec<PathBuf>,
    #[arg(long, short, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// What makes the exit status 1: failed, degraded (or worse), no-evidence, rule-error, never, or names of checks
    #[arg(long, value_name = "WHAT", value_delimiter = ',', num_args = 1.., default_value = "failed")]
    fail_on: Vec<String>,
    /// List passed and skipped checks too, however many runs there are
    #[arg(long, short)]
    verbose: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A report to read
    Text,
    /// One verdict a line
    Json,
    /// JUnit XML, with a test case for each run
    Junit,
    /// One file for a browser, with filters and each run's steps
    Html,
}

const EXAMPLES: &str = "\
Examples:
  jev evaluate --traces traces/
  jev evaluate --config refund.yaml --traces runs.jsonl.gz --format json
  jev evaluate --traces traces/ --fail-on degraded,confirmed_first --format junit > report.xml
  jev evaluate --traces traces/ --format html > report.html

Exit status: 0 fine; 1 a run failed; 2 bad usage or configuration, unreadable input, or no run at all.";

pub(super) fn run(args: Args) -> anyhow::Result<Exit> {
    let (gate, config) = (Gate::new(&args.fail_on)?, args.config.load()?);
    let mut report: Box<dyn Report> = match args.format {
        Format::Text => Box::new(TextReport::new(args.verbose)),
        Format::Json => Box::new(JsonReport),
        Format::Junit => Box::new(JunitReport::new(&gate)),
        Format::Html => {
            let redactor = config.settings.page.redact.then(|| Redactor::new(&config.settings.redaction));
            Box::new(HtmlReport::new(redactor.transpose()?))
        }
    };
    let (bar, mut summary, mut stopped) = (ProgressBar::new(), Summary::default(), false);
    let mut out = bar.stdout();
    let selection = Selection { paths: &args.traces, wanted: &|_| true, progress: &|done| bar.show(done) };
    let read = score_selected(&config, &selection, &mut |run, verdict| {
        summary.add(&verdict);
        stopped |= gate.stops(&verdict);
        report.run(&mut out, &run, &verdict)
    })?;
    bar.clear();
    if read.runs > 0 {
        report.finish(&mut out, &summary, &read.problems)?;
    }
    out.flush()?;
    if args.format != Format::Text {
        summary.caveats().iter().for_each(|caveat| eprintln!("note: {}", plain(caveat)));
    }
    let input = conclude(&read)?;
    gate.verify(&summary)?;
    Ok(if input == Exit::Fine && stopped { Exit::RunFailed } else { input })
}

/// Says on standard error what was passed over and what was unreadable. Finding no run is an error.
pub(super) fn conclude(read: &ReadSummary) -> anyhow::Result<Exit> {
    read.notes.iter().for_each(|note| eprintln!("note: {}", plain(note)));
    read.problems.iter().for_each(|problem| eprintln!("error: {}", plain(problem)));
    ensure!(
        read.runs > 0,
        "no run was found. Jev reads OTLP traces of agents, chat transcripts, its own trajectories, \
         and the states, steps and flat formats"
    );
    Ok(if read.problems.is_empty() { Exit::Fine } else { Exit::BadInput })
}
