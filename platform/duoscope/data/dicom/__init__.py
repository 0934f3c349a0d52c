"""What ties DICOM files together: their patients, their series, and the DICOMDIR of an export."""
