"""The scanner and sequence parameters of a volume, for a study's methods section."""

from dataclasses import dataclass

from liver_mri.data.study import ImageLocation
from liver_mri.io.dicom.attributes import DicomAttributes
from liver_mri.io.dicom.contrast_agent import ContrastAgent
from liver_mri.io.dicom.header import read_dicom_file
from liver_mri.io.dicom.index import find_dicom_volume
from liver_mri_core.warning_filter import suppress_warnings

GAUSS_PER_TESLA = 10_000
MAX_FIELD_STRENGTH_T = 20  # old GE scanners state the field in gauss


@dataclass(frozen=True, kw_only=True)
class ScanProtocol:
    """An absent value is "" or None. No field is text that an operator typed, or identifies a patient or a site."""

    manufacturer: str
    model: str
    field_strength_t: float | None
    acquisition_type: str  # 2D or 3D
    repetition_time_ms: float | None
    echo_time_ms: float | None
    flip_angle_degrees: float | None
    slice_thickness_mm: float | None
    pixel_spacing_mm: tuple[float, ...]  # between rows, then between columns
    contrast_agent: ContrastAgent | None


def read_scan_protocol(location: ImageLocation) -> ScanProtocol | None:
    """Return None if `location` is not DICOM. Raise `InputError` unless it selects one readable volume."""
    if not location.is_dicom:
        return None
    frame = find_dicom_volume(location).first_frame
    file = read_dicom_file(frame.file, with_pixels=False)
    assert file is not None
    with suppress_warnings():
        attributes = next(DicomAttributes(file.dataset).iter_frames())
        field_strength_t = attributes.get_optional_number("MagneticFieldStrength")
        if field_strength_t and field_strength_t > MAX_FIELD_STRENGTH_T:
            field_strength_t /= GAUSS_PER_TESLA
        return ScanProtocol(
            manufacturer=attributes.get_text("Manufacturer"),
            model=attributes.get_text("ManufacturerModelName"),
            field_strength_t=field_strength_t,
            acquisition_type=attributes.get_text("MRAcquisitionType"),
            repetition_time_ms=frame.repetition_time_ms,
            echo_time_ms=frame.echo_time_ms,
            flip_angle_degrees=attributes.get_optional_number("FlipAngle"),
            slice_thickness_mm=frame.slice_thickness_mm,
            pixel_spacing_mm=frame.pixel_spacing_mm,
            contrast_agent=frame.contrast_agent,
        )
