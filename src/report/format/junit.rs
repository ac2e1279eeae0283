//! JUnit XML: a suite for each subject and target, and a case for each finding, each layer with no
//! finding, and each check that was left out.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::summary;
use crate::checks::{Finding, Severity};
use crate::report::Report;
use crate::text::printable;

struct Suite {
    name: String,
    cases: Vec<Case>,
}

struct Case {
    name: String,
    outcome: Outcome,
    text: String,
}

enum Outcome {
    Passed,
    Failed(String),
    Skipped(String),
}

pub(super) fn render(report: &Report) -> String {
    // With parts, the report's own findings are those about the policy.
    let own = (report.parts.is_empty() || !report.findings.is_empty()).then_some(report);
    let suites: Vec<_> = report.parts.iter().chain(own).map(|part| suite(report, part)).collect();
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    write_suites(&mut xml, &suites).expect("writing to memory does not fail");
    // XML cannot hold these two, even escaped. `printable` has dealt with the control characters.
    String::from_utf8_lossy(&xml.into_inner()).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}") + "\n"
}

fn suite(report: &Report, part: &Report) -> Suite {
    let findings = || part.findings.iter().filter(|finding| finding.severity > Severity::Note);
    let clean =
        part.layers.iter().filter(|(layer, _)| findings().all(|f| f.code.page().layer != **layer));
    let clean = clean.filter(|(layer, _)| !part.failed_through.contains_key(layer));
    let mut cases: Vec<_> = findings().map(|finding| case(report, finding)).collect();
    cases.extend(clean.map(|(layer, found)| Case {
        name: layer.title().to_owned(),
        outcome: Outcome::Passed,
        text: printable(found).into_owned(),
    }));
    if cases.is_empty() {
        cases.push(Case {
            name: part.command.into(),
            outcome: Outcome::Passed,
            text: String::new(),
        });
    }
    cases.extend(part.skipped.iter().filter(|_| part.parts.is_empty()).map(|skipped| Case {
        name: skipped.check.to_string(),
        outcome: Outcome::Skipped(skipped.reason.clone()),
        text: String::new(),
    }));
    Suite { name: part.title(), cases }
}

fn case(report: &Report, finding: &Finding) -> Case {
    let outcome = match &finding.waiver {
        Some(reason) => Outcome::Skipped(format!("waived: {reason}")),
        None if report.fails(finding) => Outcome::Failed(finding.message.clone()),
        None => Outcome::Passed,
    };
    let name = format!("{}: {}", finding.code, finding.message);
    Case { name, outcome, text: summary::plain(finding, None) }
}

fn write_suites(xml: &mut Writer<Vec<u8>>, suites: &[Suite]) -> io::Result<()> {
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let all: Vec<_> = suites.iter().flat_map(|suite| &suite.cases).collect();
    write_group(xml, "testsuites", "stackcheck", &all, |xml| {
        suites.iter().try_for_each(|Suite { name, cases }| {
            write_group(xml, "testsuite", name, &Vec::from_iter(cases), |xml| {
                cases.iter().try_for_each(|case| write_case(xml, name, case))
            })
        })
    })
}

fn write_group(
    xml: &mut Writer<Vec<u8>>,
    element: &str,
    name: &str,
    cases: &[&Case],
    contents: impl FnOnce(&mut Writer<Vec<u8>>) -> io::Result<()>,
) -> io::Result<()> {
    let failures = cases.iter().filter(|case| matches!(case.outcome, Outcome::Failed(_))).count();
    let skipped = cases.iter().filter(|case| matches!(case.outcome, Outcome::Skipped(_))).count();
    let counts =
        [("tests", cases.len()), ("failures", failures), ("errors", 0), ("skipped", skipped)];
    // Jenkins' schema allows `skipped` on a suite alone.
    let allowed = counts.iter().filter(|(key, _)| *key != "skipped" || element == "testsuite");
    let counts: Vec<_> = allowed.map(|(key, count)| (*key, count.to_string())).collect();
    xml.create_element(element)
        .with_attribute(("name", &*printable(name)))
        .with_attributes(counts.iter().map(|(key, count)| (*key, count.as_str())))
        .write_inner_content(contents)?;
    Ok(())
}

fn write_case(xml: &mut Writer<Vec<u8>>, suite: &str, case: &Case) -> io::Result<()> {
    let (element, message) = match &case.outcome {
        Outcome::Passed => ("system-out", None),
        Outcome::Failed(message) => ("failure", Some(printable(message))),
        Outcome::Skipped(reason) => ("skipped", Some(printable(reason))),
    };
    xml.create_element("testcase")
        .with_attributes([("classname", &*printable(suite)), ("name", &*printable(&case.name))])
        .write_inner_content(|xml| {
            xml.create_element(element)
                .with_attributes(message.as_deref().map(|message| ("message", message)))
                .write_text_content(BytesText::new(&case.text))
                .map(drop)
        })?;
    Ok(())
}
