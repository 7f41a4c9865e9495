"""Scanners' files through `send` and the running service."""

import pytest

from tests.support import slide_files
from tests.support.reports import validator_errors
from tests.support.service import histogate, json_lines


def test_each_slide_file_ends_as_one_complete_scan_with_one_report(service, archive, data, model_dir, tmp_path):
    paths = [
        data / "dicom/vendor-formats/CMU-1-Small-Region.svs",
        slide_files.mrxs(tmp_path / "encoded.mrxs"),
        slide_files.philips(tmp_path / "padded.tiff"),
    ]
    lab = service(send_to=[archive.address])
    lab.start("serve")
    histogate("send", *paths, "--to", lab.address)
    records = lab.finished(len(paths))
    assert [record["container_id"] for record in records] == [path.stem for path in paths]
    assert {record["status"] for record in records} == {"analyzed"}
    for slide in lab.rows("slides"):
        assert not slide.incomplete
    assert len(lab.rows("jobs")) == len(archive.reports) == len(paths)
    assert [error for report in archive.reports for error in validator_errors(report, tmp_path)] == []
    direct = json_lines(histogate("analyze", *paths, "--model", model_dir, "--json").stdout)
    areas_mm2 = [record["tissue_mm2"] for record in direct]
    assert [record["tissue_mm2"] for record in records] == pytest.approx(areas_mm2, rel=0.03)
    assert min(areas_mm2) > 0
