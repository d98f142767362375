import pytest

from fastmlp.training.history import progress_bar

FIGURES = {"loss": 0.00839, "accuracy": 0.998, "val_loss": 0.0734, "val_accuracy": 0.977}


@pytest.mark.parametrize("columns", [80, 140])
def test_the_bar_has_room_for_the_validation_figures(monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    with progress_bar(True, total=144_000, initial=46_100, unit="row", unit_scale=True) as bar:
        bar.set_description_str("epoch 32/100")
        bar.set_postfix(FIGURES)
        line = bar.format_meter(**bar.format_dict | {"ncols": columns - 1})
    assert "val_loss=0.0734, val_accuracy=0.977" in line
    assert ("row/s" in line) == (" accuracy=" in line) == (columns == 140)
