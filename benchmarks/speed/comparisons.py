"""The rows that compare liver-mri with a baseline. Paths are relative to the benchmark's directory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from inputs import (
    HIPPOCAMPUS_ID,
    LABEL_MAP_COUNTS,
    LIVER_ID,
    PEERS_ARGV,
    PREPROCESSED_STUDY_COUNT,
    REPEATED_STUDY_COUNT,
    SLICE_COUNT,
    SLICES_ID,
    InputSet,
)
from measurement import OUTPUT_SUBDIRECTORY, Workload, create_workload

USAGE_ERROR_STATUS = 2
NNUNET_TITLE = "nnU-Net"
TIMED_DATASET_ID = 9


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A row of the table. `name` is its value for `--only`."""

    name: str
    title: str
    workload: Workload
    baseline_title: str
    baseline: Workload
    input_sets: Sequence[InputSet] = ()


def create_nnunet_workload(
    dataset_id: int, image_directory: str, device: str, *, trainer: str = "nnUNetTrainer"
) -> Workload:
    """Return nnU-Net's own prediction, without its mirroring, which takes eight passes."""
    paths = "-i", image_directory, "-o", OUTPUT_SUBDIRECTORY
    model = "-d", dataset_id, "-c", "3d_fullres", "-f", "all", "-tr", trainer
    return create_workload("nnUNetv2_predict", *paths, *model, "-device", device, "--disable_tta")


def create_segment_workload(dataset_id: int, source: str, device: str, *options: str) -> Workload:
    """Return `liver-mri segment` with the data set's model."""
    paths = "-m", f"model{dataset_id}", "-i", source, "-o", OUTPUT_SUBDIRECTORY
    return create_workload("liver-mri", "segment", *paths, "--device", device, *options)


def create_evaluation_comparison(study_count: int) -> Comparison:
    """Return the row of `evaluate segmentation` on one of `LABEL_MAP_COUNTS`."""
    predicted, reference = f"masks{study_count}/predicted", f"masks{study_count}/reference"
    options = "--pred", predicted, "--ref", reference, "-o", OUTPUT_SUBDIRECTORY
    return Comparison(
        name=f"evaluate-{study_count}",
        title=f"`evaluate segmentation`, {study_count} studies",
        workload=create_workload("liver-mri", "evaluate", "segmentation", *options),
        baseline_title="picai_eval",
        baseline=create_workload(*PEERS_ARGV, "run_picai_eval", predicted, reference, OUTPUT_SUBDIRECTORY),
        input_sets=[InputSet.LABEL_MAPS],
    )


def create_comparisons(device: str) -> list[Comparison]:
    """Return all rows of the table."""
    output = OUTPUT_SUBDIRECTORY
    import_torch = create_workload("python", "-c", "import torch")
    convert_argv = *PEERS_ARGV, "convert_again", "mixed/cases.csv", TIMED_DATASET_ID
    fast_preprocessing_argv = "python", "-m", "nnunet_ext.preprocess", TIMED_DATASET_ID
    nnunet_preprocessing_argv = (
        "nnUNetv2_plan_and_preprocess",
        "-d",
        TIMED_DATASET_ID,
        "-c",
        "3d_fullres",
        "-np",
        2,
        "-npfp",
        2,
    )
    first_step_argv = *PEERS_ARGV, "run_first_step", TIMED_DATASET_ID, device
    training_step = create_workload(*PEERS_ARGV, "time_segmenter_step", LIVER_ID, device)
    nnunet_on_study = create_nnunet_workload(LIVER_ID, "study/images", device)
    nnunet_on_full_size = create_nnunet_workload(LIVER_ID, "full/images", device)
    segment_full_size = create_segment_workload(LIVER_ID, "full/cases.csv", device)
    visit_options = "-o", output, "--reference", "arterial"
    inventory_argv = "liver-mri", "inventory", "dicom2/export", "-o", f"{output}/cases.csv"
    detect_options = "-m", f"detector{SLICES_ID}", "-i", "slices", "-o", output, "--device", device
    analyze_options = "-i", "dicom1/export", "-o", f"{output}/report", "--device", device
    analyze_models = "--segmenter", f"model{LIVER_ID}", "--detector", f"detector{LIVER_ID}"
    return [
        Comparison(
            name="help",
            title="`--help`",
            workload=create_workload("liver-mri", "--help"),
            baseline_title="`import torch`",
            baseline=import_torch,
        ),
        Comparison(
            name="usage",
            title="a usage error",
            workload=create_workload("liver-mri", "segment", expected_status=USAGE_ERROR_STATUS),
            baseline_title="`import torch`",
            baseline=import_torch,
        ),
        Comparison(
            name="preprocess",
            title=f"case table to the first training step, {PREPROCESSED_STUDY_COUNT} studies",
            workload=Workload(commands=(convert_argv, fast_preprocessing_argv, first_step_argv)),
            baseline_title="with `nnUNetv2_plan_and_preprocess`",
            baseline=Workload(commands=(convert_argv, nnunet_preprocessing_argv, first_step_argv)),
            input_sets=[InputSet.MIXED_SIZES],
        ),
        Comparison(
            name="busy",
            title="a training step beside a busy process",
            workload=replace(training_step, has_busy_neighbor=True),
            baseline_title="alone",
            baseline=training_step,
            input_sets=[InputSet.LIVER],
        ),
        Comparison(
            name="precision",
            title="a U-Net's step in the selected precision",
            workload=create_workload(*PEERS_ARGV, "time_unet_step", "selected", device),
            baseline_title="the faster of float32 and bfloat16",
            baseline=create_workload(*PEERS_ARGV, "time_unet_step", "fastest", device),
        ),
        Comparison(
            name="segment",
            title="`segment`, one 320x260x72 study",
            workload=create_segment_workload(LIVER_ID, "study/cases.csv", device),
            baseline_title=NNUNET_TITLE,
            baseline=nnunet_on_study,
            input_sets=[InputSet.LIVER],
        ),
        Comparison(
            name="segment-full",
            title="`segment`, one 512x512x96 study",
            workload=segment_full_size,
            baseline_title=NNUNET_TITLE,
            baseline=nnunet_on_full_size,
            input_sets=[InputSet.LIVER, InputSet.FULL_SIZE],
        ),
        Comparison(
            name="segment-cohort",
            title="`segment`, each further such study",
            workload=replace(
                create_segment_workload(LIVER_ID, "full/repeated.csv", device),
                base=segment_full_size,
                added_item_count=REPEATED_STUDY_COUNT - 1,
            ),
            baseline_title=NNUNET_TITLE,
            baseline=nnunet_on_full_size,
            input_sets=[InputSet.LIVER, InputSet.FULL_SIZE],
        ),
        Comparison(
            name="segment-huge",
            title="`segment`, ten times the voxels of 320x260x72",
            workload=create_segment_workload(LIVER_ID, "huge/cases.csv", device),
            baseline_title="`segment` at 320x260x72",
            baseline=create_segment_workload(LIVER_ID, "study/cases.csv", device),
            input_sets=[InputSet.LIVER, InputSet.HUGE],
        ),
        Comparison(
            name="stock",
            title="`nnUNetv2_predict`, our model, 320x260x72",
            workload=create_nnunet_workload(LIVER_ID, "study/images", device, trainer="AutoContextTrainer"),
            baseline_title=NNUNET_TITLE,
            baseline=nnunet_on_study,
            input_sets=[InputSet.LIVER],
        ),
        Comparison(
            name="hippocampus",
            title="`segment`, 20 hippocampus volumes",
            workload=create_segment_workload(HIPPOCAMPUS_ID, f"test{HIPPOCAMPUS_ID}", device, "--no-align"),
            baseline_title=NNUNET_TITLE,
            baseline=create_nnunet_workload(HIPPOCAMPUS_ID, f"test{HIPPOCAMPUS_ID}/imagesTs", device),
            input_sets=[InputSet.HIPPOCAMPUS],
        ),
        Comparison(
            name="forward",
            title="CondenseNet forward, 512x512",
            workload=create_workload(*PEERS_ARGV, "time_forward_pass", "condensenet", device),
            baseline_title="ResNet-50",
            baseline=create_workload(*PEERS_ARGV, "time_forward_pass", "resnet50", device),
        ),
        Comparison(
            name="step",
            title="CondenseNet training step, 2x512x512",
            workload=create_workload(*PEERS_ARGV, "time_training_step", "condensenet", device),
            baseline_title="ResNet-50",
            baseline=create_workload(*PEERS_ARGV, "time_training_step", "resnet50", device),
        ),
        Comparison(
            name="detect",
            title=f"`detect`, {SLICE_COUNT} slices",
            workload=create_workload("liver-mri", "detect", *detect_options),
            baseline_title="`DetInferencer`, R50-FPN",
            baseline=create_workload(*PEERS_ARGV, "run_baseline_detector", "slices", output, device),
            input_sets=[InputSet.SLICES],
        ),
        Comparison(
            name="dicom",
            title="`inventory` and reading, 10,000 files",
            workload=Workload(commands=(inventory_argv, (*PEERS_ARGV, "read_table_images", f"{output}/cases.csv"))),
            baseline_title="SimpleITK",
            baseline=create_workload(*PEERS_ARGV, "read_series_with_simpleitk", "dicom2/export"),
            input_sets=[InputSet.DICOM_EXPORT],
        ),
        *(create_evaluation_comparison(count) for count in LABEL_MAP_COUNTS),
        Comparison(
            name="analyze",
            title="`analyze`, DICOM to report, both models",
            workload=create_workload("liver-mri", "analyze", *analyze_options, *analyze_models),
            baseline_title=NNUNET_TITLE,
            baseline=nnunet_on_study,
            input_sets=[InputSet.LIVER, InputSet.LIVER_DETECTOR],
        ),
        Comparison(
            name="visits",
            title="`analyze` on masks, 30 visits of one patient",
            workload=create_workload("liver-mri", "analyze", "-i", "visits/30.csv", *visit_options),
            baseline_title="3 visits",
            baseline=create_workload("liver-mri", "analyze", "-i", "visits/3.csv", *visit_options),
            input_sets=[InputSet.VISITS],
        ),
    ]
