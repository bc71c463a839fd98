//! Results as SVG: each case against size, and the latency distribution. A library is a line.

mod axis;

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use plotters::prelude::*;

use crate::case::{Case, Unit};
use crate::results::{Point, Results, Series};
use axis::{Axis, percent_position, size_label, size_position, time_position};

const FONT: &str = "sans-serif";

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

/// One library's positions on the axes.
type Line = Vec<(f64, f64)>;

struct Plot {
    name: &'static str,
    title: String,
    x: (Axis, &'static str),
    y: (Axis, String),
    lines: Vec<Line>,
}

pub fn draw_all(results: &Results, directory: &Path) -> Result<()> {
    let by_size = Case::ALL.into_iter().filter_map(|case| against_size(results, case));
    let plots: Vec<Plot> = by_size.chain(distribution(results)).collect();
    ensure!(!plots.is_empty(), "the results hold no figure that this build can plot");
    fs::create_dir_all(directory)?;
    for plot in plots {
        let path = directory.join(plot.name).with_extension("svg");
        fs::write(path, render(plot, results)?)?;
    }
    Ok(())
}

fn points_of(series: &Series, case: Case) -> impl Iterator<Item = &Point> {
    series.points.iter().filter(move |point| point.case == case.name())
}

/// The extent of the lines in x and in y, unless they are all empty.
fn spans(lines: &[Line]) -> Option<(Range<f64>, Range<f64>)> {
    let span = |pick: fn(&(f64, f64)) -> f64| {
        let values = || lines.iter().flatten().map(pick);
        Some(values().reduce(f64::min)?..values().reduce(f64::max)?)
    };
    span(|at| at.0).zip(span(|at| at.1))
}

fn against_size(results: &Results, case: Case) -> Option<Plot> {
    let unit = case.unit();
    let position = |point: &Point| match unit {
        Unit::Nanoseconds => (size_position(point.size), time_position(point.ns)),
        _ => (size_position(point.size), unit.figure(point.size, point.ns)),
    };
    let line = |series| points_of(series, case).map(position).collect();
    let lines: Vec<Line> = results.series.iter().map(line).collect();
    let (x, y) = spans(&lines)?;
    Some(Plot {
        name: case.name(),
        title: format!("{}: {}", case.name(), case.meaning()),
        x: match case.size_is_depth() {
            true => (Axis::sizes(x, |depth| depth.to_string()), "posted receives"),
            false => (Axis::sizes(x, size_label), "message size"),
        },
        y: match unit {
            Unit::Nanoseconds => (Axis::times(y), "lower is better".into()),
            _ => (Axis::from_zero(y), format!("{}, higher is better", unit.name())),
        },
        lines,
    })
}

/// At 8 bytes, or the nearest size that was measured.
fn distribution(results: &Results) -> Option<Plot> {
    let sampled = |series| points_of(series, Case::Latency).filter(|at| !at.percentiles.is_empty());
    let sizes = results.series.iter().flat_map(sampled).map(|point| point.size);
    let size = sizes.min_by_key(|size| size.abs_diff(8))?;
    let line = |series| {
        let ladder = sampled(series).find(|point| point.size == size).map(|at| &at.percentiles);
        let ladder = ladder.into_iter().flatten();
        ladder.map(|at| (percent_position(at.percent), time_position(at.ns))).collect()
    };
    let lines: Vec<Line> = results.series.iter().map(line).collect();
    let (x, y) = spans(&lines)?;
    Some(Plot {
        name: "latency-distribution",
        title: format!("latency distribution at {}", size_label(size)),
        x: (Axis::percents(x), "percentile"),
        y: (Axis::times(y), "lower is better".into()),
        lines,
    })
}

fn render(plot: Plot, results: &Results) -> Result<String> {
    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, (860, 520)).into_drawing_area();
    page.fill(&WHITE)?;
    let (transport, machine) = (&results.series[0].transport, &results.machine);
    let checked = if results.method.checked { "; times include verifying payloads" } else { "" };
    let setting = format!("{transport} on {}, Linux {}{checked}", machine.cpu, machine.kernel);
    let area = page.margin(12, 0, 0, 0).titled(&plot.title, (FONT, 24))?;
    let mut chart = ChartBuilder::on(&area)
        .caption(setting, (FONT, 15))
        .margin(12)
        .margin_right(30)
        .x_label_area_size(48)
        .y_label_area_size(78)
        .build_cartesian_2d(plot.x.0, plot.y.0)?;
    chart
        .configure_mesh()
        .bold_line_style(BLACK.mix(0.1))
        .label_style((FONT, 15))
        .x_desc(plot.x.1)
        .y_desc(plot.y.1)
        .draw()?;

    for (index, (series, mut line)) in results.series.iter().zip(plot.lines).enumerate() {
        if line.is_empty() {
            continue;
        }
        line.sort_by(|a, b| a.0.total_cmp(&b.0));
        let style = COLOURS[index % COLOURS.len()].filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(line, style).point_size(3))?
            .label(&series.library)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font((FONT, 16))
        .background_style(WHITE.mix(0.85))
        .draw()?;
    page.present()?;
    drop(chart);
    drop((area, page));
    Ok(svg)
}
