//! Renders JUnit XML, with a suite for each subject and target. Each warning, error, passing layer
//! and skipped check is a test case.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::summary;
use crate::checks::Finding;
use crate::report::Report;
use crate::text::printable;

struct TestSuite {
    name: String,
    cases: Vec<TestCase>,
}

struct TestCase {
    name: String,
    status: CaseStatus,
    text: String,
}

enum CaseStatus {
    Passed,
    Failed(String),
    Skipped(String),
}

pub(super) fn render(report: &Report) -> String {
    // If the report has parts, its own findings are about the policy, and get another suite.
    let own = (report.parts.is_empty() || !report.findings.is_empty()).then_some(report);
    let suites: Vec<_> = report.parts.iter().chain(own).map(|part| suite(report, part)).collect();
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    write_suites(&mut xml, &suites).expect("writing to memory does not fail");
    // XML forbids U+FFFE and U+FFFF, even escaped. `printable` has escaped the control characters.
    String::from_utf8_lossy(&xml.into_inner()).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}") + "\n"
}

fn suite(report: &Report, part: &Report) -> TestSuite {
    let findings = || summary::warnings_and_errors(part);
    let mut cases: Vec<_> = findings().map(|finding| case(report, finding)).collect();
    let passed =
        |name: &str, text| TestCase { name: name.into(), status: CaseStatus::Passed, text };
    for (layer, description) in &part.layers {
        let has_finding = findings().any(|finding| finding.code.page().layer == *layer);
        if !has_finding && !part.blocked_by.contains_key(layer) {
            cases.push(passed(layer.title(), printable(description).into_owned()));
        }
    }
    if cases.is_empty() {
        cases.push(passed(part.command, String::new()));
    }
    cases.extend(part.skipped.iter().filter(|_| part.parts.is_empty()).map(|skipped| TestCase {
        name: skipped.check.to_string(),
        status: CaseStatus::Skipped(skipped.reason.clone()),
        text: String::new(),
    }));
    TestSuite { name: part.title(), cases }
}

fn case(report: &Report, finding: &Finding) -> TestCase {
    let status = match &finding.waiver {
        Some(reason) => CaseStatus::Skipped(format!("waived: {reason}")),
        None if report.is_failure(finding) => CaseStatus::Failed(finding.message.clone()),
        None => CaseStatus::Passed,
    };
    let name = format!("{}: {}", finding.code, finding.message);
    TestCase { name, status, text: summary::plain_text(finding, None) }
}

fn write_suites(xml: &mut Writer<Vec<u8>>, suites: &[TestSuite]) -> io::Result<()> {
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let all: Vec<_> = suites.iter().flat_map(|suite| &suite.cases).collect();
    write_group(xml, "testsuites", "stackcheck", &all, |xml| {
        suites.iter().try_for_each(|TestSuite { name, cases }| {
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
    cases: &[&TestCase],
    contents: impl FnOnce(&mut Writer<Vec<u8>>) -> io::Result<()>,
) -> io::Result<()> {
    let failures = cases.iter().filter(|it| matches!(it.status, CaseStatus::Failed(_))).count();
    let skipped = cases.iter().filter(|it| matches!(it.status, CaseStatus::Skipped(_))).count();
    let counts =
        [("tests", cases.len()), ("failures", failures), ("errors", 0), ("skipped", skipped)];
    // Jenkins' schema allows the `skipped` attribute only on `testsuite`.
    let allowed = counts.iter().filter(|(key, _)| *key != "skipped" || element == "testsuite");
    let counts: Vec<_> = allowed.map(|(key, count)| (*key, count.to_string())).collect();
    xml.create_element(element)
        .with_attribute(("name", &*printable(name)))
        .with_attributes(counts.iter().map(|(key, count)| (*key, count.as_str())))
        .write_inner_content(contents)?;
    Ok(())
}

fn write_case(xml: &mut Writer<Vec<u8>>, suite: &str, case: &TestCase) -> io::Result<()> {
    let (element, message) = match &case.status {
        CaseStatus::Passed => ("system-out", None),
        CaseStatus::Failed(message) => ("failure", Some(printable(message))),
        CaseStatus::Skipped(reason) => ("skipped", Some(printable(reason))),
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
