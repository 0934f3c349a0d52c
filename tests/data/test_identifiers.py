"""Which columns identify a person. All names and numbers here are made up."""

import pyarrow as pa
import pytest

from duoscope.data.collection import Collection
from duoscope.data.privacy.identifiers import identifies
from duoscope.data.privacy.paths import hide_paths, restore_paths, without_folders
from duoscope.data.privacy.screening import identifying_columns
from duoscope.errors import DuoscopeError

GROUPS = [f"P{number:04}" for number in (11, 11, 25, 25, 38, 38, 42, 42)]

PERSONAL = """
    patient_name, PatientName, patientname, Patient's Name, name, Full Name, first_name, LastName, surname, fname,
    pt_name, patient, MRN, patientMRN, mrn_2, Medical Record Number, record_no, chart #, NHS number, ssn, PatientID,
    OtherPatientIDs, subject_code, AccessionNumber, acc_no, insurance_number, member_id, policy no, phone, Mobile,
    home_phone, Tel., address, PatientAddress, zip, postcode, E-Mail, contact_email, ReferringPhysicianName, physician,
    radiologist, OperatorsName, emergency_contact, next of kin, StudyInstanceUID, sop_uid, Nachname, Patientenname,
    Versichertennummer, Fallnummer, Straße, Prénom, Nom du patient, Téléphone, Apellidos, Nombre del paciente,
    Dirección, Cognome, codice fiscale, achternaam, BSN, personnummer, ФИО, 姓名, 患者ID, 이름,
    referring_md, NameOfPhysiciansReadingStudy, Vor- und Nachname, medical_id, hosp_no
"""
ORDINARY = """
    age, PatientAge, patient_sex, sex, gender, site, site_name, hospital, hospital_name, year, view, ViewPosition,
    PatientPosition, diagnosis, disease_name, finding, subretinal_fluid, cell_type, modality, scanner_name, model_name,
    birth_weight, radiologist_finding, physician_diagnosis, insurance, pT, grade, series_number, visit, icd_code,
    laterality, body_part, manufacturer, source, license, family, reader, country, update, candidate, dataset_name,
    file_name, contact_lens, cell, record
"""


def judged(header, values, groups=GROUPS):
    return identifies(header, pa.array(values, pa.string()), pa.array(groups, pa.string()))


def headers(text):
    return [header.strip() for header in text.split(",")]


def test_headers_in_many_spellings_and_languages():
    values = ["a", "b"] * 4
    assert [header for header in headers(PERSONAL) if not judged(header, values)] == []
    assert [header for header in headers(ORDINARY) if judged(header, values)] == []


@pytest.mark.parametrize(
    ("header", "values", "expected"),
    [
        ("dob", ["1961-03-04", "1975-11-30"], True),
        ("Geburtsdatum", ["04.03.1961", "30.11.1975"], True),
        ("PatientBirthDate", ["19610304", "19751130"], True),
        ("scan_date", ["43831", "43900"], True),
        ("when", ["3/4/2019", "11/30/2020"], True),
        ("date", ["2015", "2016-04"], False),
        ("birth_year", ["1961", "1975"], False),
        ("published", ["2015-03-04", "2016-04-01"], False),
        ("remark", ["fine", "write to ann@example.org"], True),
        ("mask", ["/srv/trial/a.png", None], True),
        ("mask", ["C:\\trial\\a.png", None], True),
        ("mask", ["masks/a.png", "masks/b.png"], False),
        ("units", ["mg/dl", "n/a"], False),
        ("link", ["https://example.org/a/b", "https://example.org/a/c"], False),
        ("series", ["1.2.826.0.1.3680043.8.1", "1.2.826.0.1.3680043.8.2"], True),
        ("SOPClassUID", ["1.2.840.10008.5.1.4.1.1.2", "1.2.840.10008.5.1.4.1.1.4"], False),
        ("who", ["Doe^Jane", "Roe^Richard"], True),
        ("call", ["+44 20 7946 0001", "(202) 555-0102"], True),
        ("DR", ["0", "4"], False),
        ("DR", ["No DR", "Mild"], False),
        ("MD", ["-3.2", "0.4"], False),
        ("Dr", ["Okafor", "Lindgren"], True),
        ("last", ["Okafor", "Lindgren"], True),
        ("spacing", ["0.143", "0.168"], False),
        ("hospital_id", ["H1001", "H1002"], False),
    ],
)
def test_values(header, values, expected):
    assert judged(header, values * 4) is expected


def test_a_column_that_repeats_the_group_or_stands_for_it():
    assert judged("x", GROUPS)
    assert judged("x", GROUPS, [f"north/{group}" for group in GROUPS])
    assert judged("folder", [f"scans/{group}/left" for group in GROUPS])
    assert judged("x", [f"K77{group[::-1][:4]}1" for group in GROUPS])
    assert judged("study_id", [str(50414267 + number) for number in range(8)])
    assert not judged("age", ["61", "61", "45", "45", "70", "70", "58", "58"])


def test_names_are_found_under_any_header_and_within_remarks():
    names = [f"Ann {letter}ee" for letter in "BCDFGHJKLM"]
    columns = {
        "id": list("0123456789"),
        "group": [f"P{number}" for number in range(10)],
        "who": names,
        "finding": ["Pleural Effusion", "Lung Nodule"] * 5,
        "mrn": [str(4410020 + number) for number in range(10)],
        "remark": ["stable"] * 9 + ["merged into 4410029"],
    }
    assert identifying_columns(Collection.of(columns, "rows")) == ("who", "mrn", "remark")


def test_a_job_hides_its_folders_and_only_its_workspace_restores_them(tmp_path, monkeypatch):
    job = {"data": {"path": "/srv/Ann Lee/a.csv"}, "features": ["network//srv/net", "timm/x"], "qrels": "s3://b/q.txt"}
    hidden = hide_paths(job)
    assert "srv" not in str(hidden) and "s3" not in str(hidden)
    assert hide_paths(hidden) == hidden
    assert restore_paths(hidden) == job
    monkeypatch.setenv("DUOSCOPE_HOME", str(tmp_path))
    with pytest.raises(DuoscopeError, match=r"data\.path, 'a\.csv'"):
        restore_paths(hidden)


def test_a_message_keeps_only_the_last_name_of_a_path():
    message = "/srv/Ann Lee/a.png: cut short, as is '/srv/b/c.png'; epoch 3/10, and/or https://example.org/a/b"
    assert without_folders(message) == "a.png: cut short, as is 'c.png'; epoch 3/10, and/or https://example.org/a/b"
