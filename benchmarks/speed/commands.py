"""The commands that process studies, with their defaults. Paths are relative to the benchmark's directory."""

from collections.abc import Iterator

from inputs import LIVER_ID, PEERS_ARGV, StudySet
from measurement import OUTPUT_SUBDIRECTORY, Argv


def iter_commands(studies: StudySet, device: str) -> Iterator[tuple[str, Argv]]:
    """Yield each row's title and command. Later commands read the outputs of earlier ones."""

    def create_argv(*arguments: str | int, output: str) -> Argv:
        return "liver-mri", *arguments, "-o", get_output(output)

    def get_output(name: str) -> str:
        return f"{OUTPUT_SUBDIRECTORY}/{name}"

    table = f"{studies.name}/cases.csv"
    reference = "--reference", "arterial"
    segmenter, detector = f"model{studies.segmenter_id}", f"detector{LIVER_ID}"
    model_input = "-i", table, "--device", device
    yield "`check`", ("liver-mri", "check", table, *reference)
    yield "`slices`", create_argv("slices", table, output="slices")
    yield "`label`", create_argv("label", table, *reference, output="label")
    yield "`convert nnunet`", (*PEERS_ARGV, "convert_again", table, 8, *reference)
    yield "`convert mmdet`", create_argv("convert", "mmdet", table, *reference, "--fold", "all", output="coco")
    yield "`segment`", create_argv("segment", "-m", segmenter, *model_input, output="masks")
    yield "`detect`", create_argv("detect", "-m", detector, *model_input, output="boxes")
    yield "`analyze`, on masks", create_argv("analyze", "-i", table, *reference, output="reader")
    models = "--segmenter", segmenter, "--detector", detector, "--ignore-labels"
    yield "`analyze`, both models", create_argv("analyze", *model_input, *models, output="model")
    arguments_by_kind = {
        "segmentation": ("--pred", get_output("masks"), "--cases", table),
        "detection": ("--pred", get_output("boxes/boxes.json"), "--ref", get_output("coco/annotations/all.json")),
        "response": ("--pred", get_output("model"), "--ref", get_output("reader")),
    }
    for kind, arguments in arguments_by_kind.items():
        yield f"`evaluate {kind}`", create_argv("evaluate", kind, *arguments, output=kind)
