"""The attributes that are read from each file of an export. No pixel data is loaded."""

import datetime
import functools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian, MediaStorageDirectoryStorage
from pydicom.valuerep import TM

from liver_mri.io.dicom.archive import ExportFile, list_archive_members
from liver_mri.io.dicom.attributes import DicomAttributes
from liver_mri.io.dicom.contrast_agent import ContrastAgent, read_contrast_agent
from liver_mri.io.files import iter_files
from liver_mri.io.limits import MAX_FRAMES
from liver_mri_core.errors import InputError
from liver_mri_core.warning_filter import suppress_warnings

SERIES_UID_TAG = 0x0020000E
PHILIPS_SCALE_SLOPE_TAG = 0x2005100E
PREAMBLE_BYTES = 128
SEQUENCE_DELIMITER = b"\xfe\xff\xdd\xe0\0\0\0\0"  # ends encapsulated pixel data
MAX_TRAILING_BYTES = 4096
UNITED_IMAGING_NAMES = ("uih", "united imaging")
FAT_SUPPRESSION_TERMS = {"FS", "SFS", "WE", "FSA_GEMS", "FSL_GEMS", "FAT", "FAT_AND_WATER"}
STIR_INVERSION_TIME_MS = (100, 280)
# Manufacturer -> the private element that holds the b-value. GE adds a multiple of 10^9 to it.
PRIVATE_B_VALUE_TAGS = {"siemens": 0x0019100C, "ge": 0x00431039, "philips": 0x20011003}
GE_B_VALUE_MODULUS = 10**9
NATIVE_TRANSFER_SYNTAXES = (ImplicitVRLittleEndian, ExplicitVRLittleEndian)


@dataclass(frozen=True, slots=True, kw_only=True)
class SeriesTags:
    """The attributes that all files of a series share."""

    uid: str
    number: str
    description: str
    modality: str
    study_uid: str = ""
    frame_of_reference_uid: str = ""
    date: str = ""
    patient_id: str = ""
    patient_name: str = ""
    birth_date: str = ""
    sex: str = ""
    age: str = ""
    height_m: float | None = None
    weight_kg: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class NativePixelLayout:
    """The byte offset and format of uncompressed grayscale pixels, for reading them without parsing the header."""

    offset: int
    bits_allocated: int
    bits_stored: int
    pixel_representation: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Frame:
    """One slice. Times ending in `_s` count from midnight. The signal is the stored value * `slope` + `intercept`."""

    file: ExportFile
    index: int  # within the file
    instance_uid: str
    position_mm: tuple[float, ...]  # LPS, of the first pixel
    orientation: tuple[float, ...]  # the direction cosines along a row, then along a column
    pixel_spacing_mm: tuple[float, ...]  # between rows, then between columns
    shape: tuple[int, int]  # rows, columns
    slice_spacing_mm: float | None
    slice_thickness_mm: float | None
    image_type: tuple[str, ...]  # in upper case
    echo_time_ms: float | None
    repetition_time_ms: float | None
    b_value: float | None
    is_fat_suppressed: bool
    contrast_agent: ContrastAgent | None
    injection_time_s: float | None
    acquisition_time_s: float | None
    trigger_time_ms: float | None
    temporal_position: float | None
    acquisition_number: float | None
    instance_number: float | None
    slope: float
    intercept: float
    native_pixels: NativePixelLayout | None


@dataclass(frozen=True, slots=True)
class DicomHeader:
    """One file. `frames` is empty if it has no positioned slices, and `read_error` is empty if it is intact."""

    file: ExportFile
    series: SeriesTags | None
    frames: tuple[Frame, ...] = ()
    read_error: str = ""
    instance_uid: str = ""

    @property
    def path(self) -> Path:
        """The file on disk, which may be an archive."""
        return self.file.path


class DicomFile(NamedTuple):
    """A parsed file, and the byte offset at which parsing stopped."""

    dataset: Dataset
    end_offset: int


def read_dicom_file(path: Path | ExportFile, *, with_pixels: bool) -> DicomFile | None:
    """Open and parse a file. Return None if it is not DICOM."""
    with (ExportFile(path) if isinstance(path, Path) else path).open() as stream:
        return parse_dicom_stream(stream, with_pixels=with_pixels)


def parse_dicom_stream(stream: BinaryIO, *, with_pixels: bool) -> DicomFile | None:
    """Parse a file, with or without a preamble. Return None if it is not DICOM."""
    prefix = stream.read(PREAMBLE_BYTES + 4)
    has_preamble = prefix[PREAMBLE_BYTES:] == b"DICM"
    starts_with_element = prefix[:2] in (b"\x08\0", b"\x02\0") and len(prefix) == PREAMBLE_BYTES + 4
    if not has_preamble and not starts_with_element:
        return None
    stream.seek(0)
    with suppress_warnings():
        dataset = pydicom.dcmread(stream, stop_before_pixels=not with_pixels, force=True)
        if not DicomAttributes(dataset.file_meta).get_value("TransferSyntaxUID"):
            dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    return DicomFile(dataset, stream.tell())


def contains_dicom(directory: Path) -> bool:
    """Return whether any file below `directory`, or in a readable zip archive there, is DICOM."""
    for file in map(ExportFile, iter_files(directory)):
        with suppress(InputError):
            if any(map(read_header, list_archive_members(file) if file.is_zip else [file])):
                return True
    return False


def read_header(path: Path | ExportFile) -> DicomHeader | None:
    """Return None for a DICOMDIR and for a file that is not DICOM. Errors are returned in `read_error`, not raised."""
    file = ExportFile(path) if isinstance(path, Path) else path
    header = DicomHeader(file, None)
    try:
        # Scanners violate the value representations in harmless ways, about which pydicom warns.
        with file.open() as stream, suppress_warnings():
            parsed_file = parse_dicom_stream(stream, with_pixels=False)
            if parsed_file is None:
                return None
            dataset = parsed_file.dataset
            attributes = DicomAttributes(dataset, dataset.file_meta)
            if attributes.get_value("MediaStorageSOPClassUID") == MediaStorageDirectoryStorage:
                return None
            header = replace(header, instance_uid=attributes.get_text("SOPInstanceUID", "MediaStorageSOPInstanceUID"))
            # If the UID is the file's last element, it may itself be truncated.
            if not attributes.get_value("SeriesInstanceUID") or max(map(int, dataset.keys())) == SERIES_UID_TAG:
                return replace(header, read_error="is cut off or damaged")
            header = replace(header, series=(series := _parse_series_tags(attributes)))
            if attributes.frame_count > MAX_FRAMES:
                return replace(header, read_error=f"claims more than the limit of {MAX_FRAMES:,} frames")
            has_position = "ImagePositionPatient" in attributes or "PerFrameFunctionalGroupsSequence" in attributes
            has_slices = has_position and series.modality != "SEG"
            sop_class = attributes.get_value("SOPClassUID")
            is_mr_image = sop_class and sop_class.name.endswith("MR Image Storage")
            pixel_offset = _get_pixel_offset(parsed_file)
            if (has_slices or is_mr_image) and _is_truncated(stream, attributes, pixel_offset):
                return replace(header, read_error="is cut off")
            return replace(header, frames=tuple(_iter_frames(file, attributes, pixel_offset)) if has_slices else ())
    except Exception as error:  # pydicom raises nearly any type on corrupt data
        return replace(header, read_error=f"cannot be read ({type(error).__name__})")


def _parse_series_tags(attributes: DicomAttributes) -> SeriesTags:
    return SeriesTags(
        uid=attributes.get_text("SeriesInstanceUID"),
        number=attributes.get_text("SeriesNumber"),
        description=attributes.get_text("SeriesDescription", "ProtocolName"),
        modality=attributes.get_text("Modality"),
        study_uid=attributes.get_text("StudyInstanceUID", "SeriesInstanceUID"),
        frame_of_reference_uid=attributes.get_text("FrameOfReferenceUID"),
        date=attributes.get_text("StudyDate", "SeriesDate", "AcquisitionDate"),
        patient_id=attributes.get_text("PatientID"),
        patient_name=attributes.get_text("PatientName"),
        birth_date=attributes.get_text("PatientBirthDate"),
        sex=attributes.get_text("PatientSex"),
        age=attributes.get_text("PatientAge"),
        height_m=attributes.get_optional_number("PatientSize"),
        weight_kg=attributes.get_optional_number("PatientWeight"),
    )


def _get_pixel_offset(file: DicomFile) -> int:
    """Skip the pixel element's tag and length, and 4 more bytes if value representations are explicit."""
    # Some files misstate their transfer syntax, so use the encoding of an element that was parsed.
    is_implicit_vr = cast(RawDataElement, file.dataset.get_item(SERIES_UID_TAG)).is_implicit_VR
    return file.end_offset + (8 if is_implicit_vr else 12)


def _is_truncated(stream: BinaryIO, attributes: DicomAttributes, pixel_offset: int) -> bool:
    syntax: UID = attributes.get_value("TransferSyntaxUID")
    if syntax.is_transfer_syntax and syntax.is_deflated:
        return False
    file_size = stream.seek(0, os.SEEK_END)
    row_count = attributes.get_value("Rows")
    bits_allocated = attributes.get_value("BitsAllocated")
    if not row_count or not bits_allocated or file_size <= pixel_offset:
        return True
    if syntax.is_transfer_syntax and not syntax.is_encapsulated:
        pixel_count = row_count * attributes.get_value("Columns") * attributes.frame_count
        return file_size < pixel_offset + pixel_count * bits_allocated // 8
    stream.seek(-min(file_size, MAX_TRAILING_BYTES), os.SEEK_END)
    return SEQUENCE_DELIMITER not in stream.read()


def _get_native_pixel_layout(attributes: DicomAttributes, pixel_offset: int) -> NativePixelLayout | None:
    bits_stored = attributes.get_value("BitsStored")  # absent for floating-point pixels
    is_grayscale = attributes.get_value("SamplesPerPixel") == 1
    if not (bits_stored and is_grayscale and attributes.get_value("TransferSyntaxUID") in NATIVE_TRANSFER_SYNTAXES):
        return None
    return NativePixelLayout(
        offset=pixel_offset,
        bits_allocated=attributes.get_value("BitsAllocated"),
        bits_stored=bits_stored,
        pixel_representation=attributes.get_value("PixelRepresentation"),
    )


@functools.lru_cache(1024)
def _parse_time_s(text: str) -> float | None:
    """Return None for an empty or malformed time."""
    try:
        time = TM(text.replace(":", ""))
    except ValueError:
        return None
    if time is None:
        return None
    delta = datetime.timedelta(hours=time.hour, minutes=time.minute, seconds=time.second, microseconds=time.microsecond)
    return delta.total_seconds()


def _get_acquisition_time_s(attributes: DicomAttributes) -> float | None:
    date_time = attributes.get_text("FrameAcquisitionDateTime", "AcquisitionDateTime")
    time_s = _parse_time_s(re.split("[+-]", date_time[8:])[0])  # without the date and the UTC offset
    return _parse_time_s(attributes.get_text("AcquisitionTime")) if time_s is None else time_s


def _get_b_value(attributes: DicomAttributes, manufacturer: str) -> float | None:
    b_value = attributes.get_optional_number("DiffusionBValue")
    tag = PRIVATE_B_VALUE_TAGS.get(manufacturer.partition(" ")[0])
    if b_value is not None or tag is None:
        return b_value
    if manufacturer.startswith("philips"):
        return attributes.get_optional_number(tag)
    # An integer string, which is bytes in a file with implicit value representations.
    value = attributes.get_optional_value(tag)
    digits = re.search(r"\d+", value.decode("latin-1") if isinstance(value, bytes) else str(value))
    return int(digits[0]) % GE_B_VALUE_MODULUS if digits else None


def _is_fat_suppressed(attributes: DicomAttributes) -> bool:
    terms = *attributes.get_terms("ScanOptions"), *attributes.get_terms("SpectrallySelectedSuppression")
    inversion_time_ms = attributes.get_optional_number("InversionTime", "InversionTimes") or 0
    is_stir = STIR_INVERSION_TIME_MS[0] <= inversion_time_ms <= STIR_INVERSION_TIME_MS[1]
    return is_stir or not FAT_SUPPRESSION_TERMS.isdisjoint(terms)


def _iter_frames(file: ExportFile, file_attributes: DicomAttributes, pixel_offset: int) -> Iterator[Frame]:
    """A malformed geometry or rescale attribute raises an error. Any other counts as absent."""
    contrast_agent = read_contrast_agent(file_attributes)
    manufacturer = file_attributes.get_text("Manufacturer").casefold()
    echo_time_keywords = ["EffectiveEchoTime", "EchoTime"]
    if manufacturer.startswith(UNITED_IMAGING_NAMES):
        echo_time_keywords.reverse()  # it stores the echo spacing as EffectiveEchoTime
    native_pixels = _get_native_pixel_layout(file_attributes, pixel_offset)
    for index, attributes in enumerate(file_attributes.iter_frames()):
        slope = attributes.get_number("RescaleSlope") or 1
        intercept = attributes.get_number("RescaleIntercept") or 0
        # Philips rescales each series for display; only its private slope gives signals that are comparable.
        if manufacturer.startswith("philips") and (scale_slope := attributes.get_number(PHILIPS_SCALE_SLOPE_TAG)):
            intercept /= slope * scale_slope
            slope = 1 / scale_slope
        yield Frame(
            file=file,
            index=index,
            instance_uid=file_attributes.get_text("SOPInstanceUID") or str(file),
            position_mm=attributes.get_numbers("ImagePositionPatient", 3),
            orientation=attributes.get_numbers("ImageOrientationPatient", 6),
            pixel_spacing_mm=attributes.get_numbers("PixelSpacing", 2),
            shape=(file_attributes.get_value("Rows"), file_attributes.get_value("Columns")),
            slice_spacing_mm=attributes.get_optional_number("SpacingBetweenSlices"),
            slice_thickness_mm=attributes.get_optional_number("SliceThickness"),
            image_type=attributes.get_terms("FrameType", "ImageType") + attributes.get_terms("ComplexImageComponent"),
            echo_time_ms=attributes.get_optional_number(*echo_time_keywords),
            repetition_time_ms=attributes.get_optional_number("RepetitionTime"),
            b_value=_get_b_value(attributes, manufacturer),
            is_fat_suppressed=_is_fat_suppressed(attributes),
            contrast_agent=contrast_agent,
            injection_time_s=_parse_time_s(file_attributes.get_text("ContrastBolusStartTime")),
            acquisition_time_s=_get_acquisition_time_s(attributes),
            trigger_time_ms=attributes.get_optional_number("TriggerTime"),
            temporal_position=attributes.get_optional_number("TemporalPositionIndex", "TemporalPositionIdentifier"),
            acquisition_number=attributes.get_optional_number("AcquisitionNumber"),
            instance_number=attributes.get_optional_number("InstanceNumber"),
            slope=slope,
            intercept=intercept,
            native_pixels=native_pixels,
        )
