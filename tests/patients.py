"""A small collection of synthetic images with made-up patients, whose names and numbers are easy to search for."""

from duoscope.data.images.phantoms import write_phantoms
from tests.support import read_rows, write_rows

PATIENTS = 12
COMMON_REPORT = "No acute findings."


def patient_id(number):
    return f"ZQ{770100 + number}"


def record_number(number):
    return f"9931{5500 + 7 * number}"


def patient_rows(folder, seed=0, prefix="scan"):
    """Two images of each patient. The first three patients also have a report, and all three read the same."""
    rows = []
    for position, phantom in enumerate(read_rows(write_phantoms(folder, 2 * PATIENTS, seed=seed))):
        number = position // 2
        rows.append(
            {
                "id": f"{prefix}-{position:02}",
                "image": phantom["image"],
                "caption": f"A quagga of the {phantom['label']}" if number == 0 else phantom["caption"],
                "label": "AB"[position % 2],
                "patient_id": patient_id(number),
                "split": "test" if number < 4 else "val" if number < 6 else "train",
                "Patient Name": f"Xanthippe Vorlander{'abcdefghijkl'[number]}",
                "mrn": record_number(number),
                "dob": f"19{50 + number}-03-27",
                "remark": f"write to wombat{number}@example.org",
                "ref": patient_id(number),
                "age": str(40 + number % 3),
                "site": ["north", "south"][number % 2],
                "disease_name": "none",
            }
        )
    for number in range(3):
        report = {"id": f"{prefix}-report-{number}", "image": "", "caption": COMMON_REPORT, "label": "", "split": ""}
        rows.append(rows[2 * number] | report)
    return rows


def write_patients(folder, **options):
    return write_rows(folder / "patients.csv", patient_rows(folder, **options))


def files_with(folder, traces):
    """The files below `folder` that have any of these texts or bytes in them."""
    wanted = [trace if isinstance(trace, bytes) else trace.encode() for trace in traces]
    found = []
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        content = path.read_bytes()
        if any(trace in content for trace in wanted):
            found.append(str(path.relative_to(folder)))
    return sorted(found)
