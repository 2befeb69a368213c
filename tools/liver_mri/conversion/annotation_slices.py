"""`liver-mri slices`: exporting slices for annotation in LabelImg, and mapping those boxes back to the volumes."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import SimpleITK as sitk
from PIL import Image
from pydantic import BaseModel

from liver_mri.cache.jobs import run_study_jobs
from liver_mri.cache.output_directory import OutputDirectory
from liver_mri.conversion.slice_boxes import SliceBox
from liver_mri.data.study import Study
from liver_mri.io.image_dataset import SLICES_MANIFEST, clip_annotations, convert_voc_boxes, read_voc_directory
from liver_mri.io.pascal_voc import VocAnnotation
from liver_mri.io.source import open_source
from liver_mri.preprocessing.input_spec import resolve_channels, resolve_reference_channel
from liver_mri.preprocessing.loading import StudyLoader
from liver_mri.reporter import Reporter
from liver_mri.spatial.grid import Grid
from liver_mri.spatial.orientation import reorient_to_lps
from liver_mri_core.box_linking import link_boxes
from liver_mri_core.boxes import Boxes, BoxRecord, convert_xywh_to_xyxy, convert_xyxy_to_xywh
from liver_mri_core.coco import CocoImage
from liver_mri_core.errors import InputError
from liver_mri_core.intensity import compute_display_window, convert_to_uint8
from liver_mri_core.json_file import read_json, write_json

logger = logging.getLogger(__name__)

WINDOW_SAMPLING_STRIDE = 5
JPEG_QUALITY = 95


class _StoredGrid(BaseModel):
    """The field names are the stored keys."""

    size: tuple[int, ...]
    spacing: tuple[float, ...]
    origin: tuple[float, ...]
    direction: tuple[float, ...]

    def to_grid(self) -> Grid:
        return Grid(self.size, self.spacing, self.origin, self.direction)


class SlicesManifest(BaseModel):
    """`slices.json`: the exported channel, and the grid of each case's slices. The field names are the stored keys."""

    channel: str
    grids: dict[str, _StoredGrid] = {}


def write_annotation_slices(
    source_path: Path,
    output_directory: Path,
    reporter: Reporter,
    *,
    channel: str | None = None,
    suffix: str = "jpg",
    overwrite: bool = False,
) -> None:
    """Write the axial slices of `channel` as `<case>/<case>_<slice>.<suffix>`, with one window for each volume."""
    source = open_source(source_path, output_directory, reporter)
    channel_name = resolve_reference_channel(resolve_channels(source, [channel] if channel else []), channel)
    manifest_path = output_directory / SLICES_MANIFEST

    def write_case(study: Study, staging_directory: Path) -> _StoredGrid:
        case = study.case
        image = reorient_to_lps(StudyLoader(study).load([channel_name], channel_name).channels[channel_name])
        grid = Grid.from_image(image)
        is_annotated = case in manifest.grids and any((output_directory / case).glob("*.xml"))
        if is_annotated and not grid.is_equivalent_to(manifest.grids[case].to_grid()):
            raise InputError(
                f"{output_directory / case}: has boxes that were drawn on another volume; move them away first"
            )
        voxels = sitk.GetArrayViewFromImage(image)
        window = compute_display_window(voxels.ravel()[::WINDOW_SAMPLING_STRIDE])
        (staging_directory / case).mkdir()
        for slice_index, plane in enumerate(voxels):
            path = staging_directory / case / f"{case}_{slice_index:04d}.{suffix}"
            Image.fromarray(convert_to_uint8(plane, window)).save(path, quality=JPEG_QUALITY)
        return _StoredGrid(size=grid.size, spacing=grid.spacing, origin=grid.origin, direction=grid.direction)

    with OutputDirectory(output_directory, overwrite=overwrite) as output:
        manifest = (
            read_json(manifest_path, SlicesManifest) if manifest_path.exists() else SlicesManifest(channel=channel_name)
        )
        if manifest.channel != channel_name:
            raise InputError(
                f"{output_directory}: holds slices of {manifest.channel}, "
                f"and boxes drawn on them would not fit {channel_name}"
            )
        grids = run_study_jobs(
            output,
            source.select_channels([channel_name]),
            write_case,
            _StoredGrid,
            reporter,
            description="Exporting",
            get_settings=lambda _: suffix,
        )
        manifest.grids |= grids
        output.run_job(
            "slices", lambda staging_directory: write_json(staging_directory / SLICES_MANIFEST, manifest.model_dump())
        )
    logger.info(
        f"The {channel_name} slices of {len(grids)} studies are in {output_directory}. "
        f"After drawing, convert with --boxes {output_directory}."
    )


class SliceAnnotations:
    """The LabelImg files in an output directory of `write_annotation_slices`. `by_case` is case -> slice -> file."""

    def __init__(
        self, directory: Path, allowed_classes: Sequence[str], reporter: Reporter, *, unannotated_are_empty: bool
    ) -> None:
        self.manifest = read_json(directory / SLICES_MANIFEST, SlicesManifest)
        self._unannotated_are_empty = unannotated_are_empty
        self.by_case: dict[str, dict[int, VocAnnotation]] = {}
        voc_directory = read_voc_directory(directory, allowed_classes, reporter)
        for image_path, annotation in voc_directory.annotations.items():
            name_match = re.fullmatch(r"(?P<case>.+)_(?P<slice>\d{4})", image_path.stem)
            if not name_match or name_match["case"] not in self.manifest.grids:
                raise InputError(f"{image_path}: is not one of the slices that liver-mri wrote")
            self.by_case.setdefault(name_match["case"], {})[int(name_match["slice"])] = annotation
        if unannotated_are_empty and voc_directory.rejected_count:
            raise InputError(
                f"{directory}: the slices of {voc_directory.rejected_count} rejected XML file(s) "
                "would pass as free of lesions; correct those files first"
            )

    def get_cache_key(self, case: str) -> object:
        """Return what the result of `create_boxes` depends on."""
        annotations = self.by_case.get(case, {})
        return self._unannotated_are_empty, [
            (index, voc.width, voc.height, voc.boxes) for index, voc in annotations.items()
        ]

    def create_boxes(self, case: str, grid: Grid) -> tuple[list[int], list[SliceBox]]:
        """Return the indices of the slices to train on, and their boxes. Linked boxes have the same lesion id."""
        annotated_grid = self.manifest.grids[case].to_grid()
        if not grid.is_equivalent_to(annotated_grid):
            raise InputError(
                "its boxes were drawn on slices of another volume than the table now names "
                f"({annotated_grid}, now {grid})"
            )
        width, height, slice_count = grid.size
        annotations = self.by_case[case]
        class_names = sorted({box.class_name for annotation in annotations.values() for box in annotation.boxes})
        label_by_class = {name: label for label, name in enumerate(class_names)}
        image = CocoImage(id=0, file_name="", width=width, height=height)
        records = []
        for slice_index, annotation in annotations.items():
            stated_size = annotation.width, annotation.height
            if slice_index >= slice_count or (all(stated_size) and stated_size != (width, height)):
                raise InputError(
                    f"{annotation.path}: was drawn on an image of another size than the volume's slices "
                    f"(slice {slice_index} of {stated_size} pixels; the volume is {grid.size})"
                )
            coco_boxes = convert_voc_boxes(annotation, image.id, label_by_class)
            for box in clip_annotations(coco_boxes, image, annotation.path):
                records.append(
                    BoxRecord(
                        slice_index, convert_xywh_to_xyxy(box.bbox), box.category_id, is_ignored=bool(box.iscrowd)
                    )
                )
        boxes = Boxes.from_records(records)
        lesion_id_by_box = {
            box_index: lesion_id
            for lesion_id, lesion in enumerate(link_boxes(boxes), 1)
            for box_index in lesion.member_indices
        }
        slice_boxes = [
            SliceBox(
                slice_index=int(boxes.image_indices[index]),
                lesion_id=lesion_id_by_box[index],
                class_name=class_names[boxes.labels[index]],
                box_xywh=convert_xyxy_to_xywh(boxes.xyxy[index]),
                is_ignored=bool(boxes.is_ignored[index]),
            )
            for index in range(len(boxes))
        ]
        slice_indices = list(range(slice_count)) if self._unannotated_are_empty else sorted(annotations)
        return slice_indices, slice_boxes
