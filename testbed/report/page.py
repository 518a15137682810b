"""The report as one HTML file. It is built as a tree, so whatever a user named stays text."""

import base64
import json
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from native.base.console import printable, split_code
from native.base.progress import report_progress
from testbed.report.figures import FABRIC, Plot
from testbed.report.sections import Diagnosis, Section
from testbed.report.style import rendered
from testbed.study.tables import Table

PAGE_START = rb"<!doctype html>\s.*<title>flowgap: "  # tells our page from another's
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page_of(sections: Sequence[Section]) -> bytes:
    html = Element("html", lang="en")
    head = SubElement(html, "head")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY})
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "title", f"flowgap: {sections[0].title}")
    _add(head, "style", Path(__file__).with_name("page.css").read_text())
    body = SubElement(html, "body")
    _add(body, "h1", "flowgap report")
    for section in sections:
        _add_section(SubElement(body, "section"), section)
    text = printable(tostring(html, "unicode", "html"))
    return f"<!doctype html>\n{text}\n".encode(errors="replace")


def _add(parent: Element, tag: str, text: object, kind: str = "") -> None:
    SubElement(parent, tag, {"class": kind} if kind else {}).text = str(text)


def _add_note(parent: Element, message: str) -> None:
    """A sentence of ours, which may have code in it."""
    paragraph = SubElement(parent, "p", {"class": "note"})
    paragraph.text, *parts = split_code(message)
    for code, prose in zip(parts[::2], parts[1::2], strict=True):
        element = SubElement(paragraph, "code")
        element.text, element.tail = code, prose


def _add_section(parent: Element, section: Section) -> None:
    _add(parent, "h2", section.title)
    for finding in section.findings:
        _add(parent, "p", finding, "finding")
    for diagnosis in section.diagnoses:
        _add_findings(parent, diagnosis, titled=len(section.scenarios) > 1)
    leading = [plot for plot in section.plots if section.diagnoses and plot.name == FABRIC]
    for plot in leading:
        _add_plot(parent, plot)
    for diagnosis in section.diagnoses:
        details = SubElement(parent, "details", {"open": ""} if len(section.diagnoses) == 1 else {})
        _add(details, "summary", f"The busiest links in the run '{diagnosis.name}'")
        _add_table(details, diagnosis.links)
    _add(parent, "h3", "Results")
    _add_table(parent, section.brief or section.table)
    if section.brief:
        details = SubElement(parent, "details")
        _add(details, "summary", "Every measure")
        _add_table(details, section.table)
    for note in section.notes:
        _add_note(parent, note)
    for index, plot in enumerate(section.plots):
        if plot not in leading:
            report_progress(index / len(section.plots), f"adding {plot.name} to the page")
            _add_plot(parent, plot)
    for name, scenario in section.scenarios.items():
        details = SubElement(parent, "details")
        _add(details, "summary", f"All the settings of '{name}'")
        _add(details, "pre", json.dumps(scenario, indent=2, ensure_ascii=False))


def _add_findings(parent: Element, diagnosis: Diagnosis, titled: bool) -> None:
    if titled:
        _add(parent, "h3", f"Findings of the run '{diagnosis.name}'")
    for number, (text, advice) in enumerate(diagnosis.findings, 1):
        box = SubElement(parent, "div", {"class": "finding"})
        _add(box, "p", f"{number}. {text}" if advice else text)
        if advice:
            _add_note(box, advice)
    if diagnosis.training:
        _add_table(parent, diagnosis.training)


def _add_plot(parent: Element, plot: Plot) -> None:
    figure = SubElement(parent, "figure")
    image = base64.b64encode(rendered(plot.figure, "svg")).decode()
    frame = SubElement(figure, "div", {"class": "scrolls"})
    SubElement(frame, "img", src=f"data:image/svg+xml;base64,{image}", alt=plot.caption)
    _add(figure, "figcaption", f"Figure '{plot.name}'. {plot.caption}")


def _add_table(parent: Element, table: Table) -> None:
    _add(parent, "p", table.legend, "note")
    element = SubElement(SubElement(parent, "div", {"class": "scrolls"}), "table")
    head, body = SubElement(element, "thead"), SubElement(element, "tbody")
    for part, tag, rows in (head, "th", [table.columns]), (body, "td", table.rows):
        for cells in rows:
            row = SubElement(part, "tr")
            for index, cell in enumerate(cells):
                _add(row, tag, cell, "name" if index < table.labels else "")
