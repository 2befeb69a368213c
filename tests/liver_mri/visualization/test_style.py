import matplotlib as mpl

from liver_mri.visualization.style import apply_style


def test_apply_style_ignores_and_restores_the_callers_settings():
    get_label_size = apply_style(lambda: mpl.rcParams["axes.labelsize"])
    with mpl.rc_context({"axes.labelsize": 30}):
        assert get_label_size() == "medium"
        assert mpl.rcParams["axes.labelsize"] == 30
