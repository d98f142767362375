import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_score, recall_score, roc_auc_score

import fastmlp

_rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "id": [f"{i:04}" for i in range(150)],
        "town": _rng.choice(["Nîmes", "Oslo", "São Paulo"], 150),
        "size": _rng.uniform(0, 3000, 150).round(2),
        "day": pd.Timestamp("2024") + pd.to_timedelta(_rng.integers(0, 300, 150), "D"),
    }
)
FRAME["label"] = np.where(FRAME["size"] > 1800, "=1+1", "small")
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
EUROPEAN = FRAME.to_csv(index=False, lineterminator="\r\n", sep=";", decimal=",", date_format="%d.%m.%Y")
SAVED = {
    "excel": ("\ufeffSales 2024;;;;\r\n\r\n" + EUROPEAN + ";;;;\r\n").encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "parquet": FRAME.to_parquet(),
    "json lines": FRAME.to_json(orient="records", lines=True, date_format="iso").encode(),
    "days first": FRAME.to_csv(date_format="%d/%m/%Y").encode(),
    "other order, no target": FRAME[["day", "size", "town"]].rename(columns=str.upper).to_csv().encode(),
}


@pytest.fixture
def write(tmp_path):
    def write(content):
        (path := tmp_path / "table.csv").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return path

    return write


@pytest.fixture(scope="module")
def trained(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    (table := folder / "table.csv").write_bytes((CLEAN + "9999,Oslo,5,2024-01-01,\n").encode())
    flags = "--out", folder / "model", "--plot", folder / "plot.svg", "--json"
    return folder / "model", run("train", table, "--target", "Label", *flags)


def test_train_says_what_it_did(trained):
    path, result = trained
    facts = result.facts
    assert (facts["task"], facts["train_rows"], facts["test_rows"]) == ("classification", 120, 30)
    assert facts["test_accuracy"] >= 0.85 > facts["baseline_accuracy"]
    assert facts["rows_without_target"] == 1 and "Left out 1 row with no target" in result.err
    assert [facts["columns"][name].split()[0] for name in ("town", "size", "day")] == [
        *("category", "number", "date")
    ]
    assert "classification, as it holds text" in result.err and "always 'small'" in result.err
    assert "<svg" in (path.parent / "plot.svg").read_text(encoding="utf-8")


def test_predict_keeps_the_order_and_keeps_text_as_text(run, trained, write, tmp_path):
    result = run("predict", trained[0], write(CLEAN), "--keep", "id")
    assert result.column("id") == FRAME["id"].tolist()
    assert result.column() == [
        label.replace("=", "'=") for label in fastmlp.load(trained[0]).predict(FRAME.drop(columns="label"))
    ]
    assert set(result.column()) == {"'=1+1", "small"}
    assert not run("predict", trained[0], write(CLEAN), "--keep", "id", "--out", tmp_path / "out.csv").out
    assert (tmp_path / "out.csv").read_text() == result.out


@pytest.mark.parametrize("case", SAVED)
def test_files_as_people_save_them(run, trained, write, case):
    clean = run("predict", trained[0], write(CLEAN), "--probabilities").out
    assert run("predict", trained[0], write(SAVED[case]), "--probabilities").out == clean


@pytest.mark.parametrize(
    ("row", "flag"),
    [
        ("Nîmes;1790;2024-02-01".encode("cp1252"), "--encoding cp1252"),
        ("Nîmes;1790;01/02/2024".encode(), "--dayfirst"),
        ("Nîmes;1790;02/01/2024".encode(), "--no-dayfirst"),
    ],
)
def test_the_flag_that_a_message_names_settles_it(run, trained, write, row, flag):
    command = "predict", trained[0], "--probabilities"
    clean = run(*command, write("town,size,day\nNîmes,1790,2024-02-01\n")).out
    run(*command, path := write(b"town;size;day\n" + row), fails=flag)
    assert run(*command, path, *flag.split()).out == clean


def test_flags_come_before_the_conventions_of_training(run, trained, write):
    command = "predict", trained[0], "--probabilities"
    clean = run(*command, write("town,size,day\nOslo,1790,2024-02-01\n")).out
    assert run(*command, write("town;size;day\nOslo;1.790;2024-02-01\n"), "--decimal", ",").out == clean
    assert run(*command, write("7,Oslo,1790,2024-02-01\n"), "--no-header").out == clean


def test_a_footer_is_reported_once(run, trained, write):
    result = run("predict", trained[0], write(CLEAN + "Source: a survey\n"), "--keep", "id")
    assert len(result.column()) == 150 and result.err.count("left out the notes") == 1


def test_evaluate(run, trained, write):
    right = fastmlp.load(trained[0]).predict(FRAME.drop(columns="label")) == FRAME["label"]
    extra = "1,Oslo,5,2024-01-01,\n2,Oslo,5,2024-01-01,tiny\n"
    facts = run("evaluate", trained[0], write(CLEAN.replace("small", "Small.") + extra), "--json").facts
    assert facts["test_accuracy"] == pytest.approx(right.sum() / 151)
    assert (facts["rows_without_target"], facts["rows_with_unknown_label"]) == (1, 1)


def test_regression_without_a_header(run, write, tmp_path):
    path, model = (
        write(FRAME[["town", "size"]].assign(y=FRAME["size"] * 2).to_csv(None, header=False, index=False)),
        tmp_path / "m",
    )
    run("train", path, "--target", 3, fails="--no-header")
    facts = run("train", path, "--no-header", "--out", model, "--json").facts
    assert facts["task"] == "regression" and facts["test_rmse"] < facts["baseline_rmse"] / 4
    errors = np.array(run("predict", model, path).column(), float) - FRAME["size"] * 2
    assert run("evaluate", model, path, "--json").facts["test_rmse"] == pytest.approx(
        np.mean(errors**2) ** 0.5
    )


def test_task_overrides_the_decision(run, write):
    path = write(FRAME[["size"]].assign(stars=(FRAME["size"] // 1000).astype(int)).to_csv(index=False))
    assert run("train", path, "--target", "stars", "--json").facts["classes"] == [0, 1, 2]
    assert "test_rmse" in run("train", path, "--target", "stars", "--task", "regression", "--json").facts


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--target; the columns are 'id', 'town'"),
        ("--target lable", "the columns are 'id', 'town', 'size', 'day', 'label'"),
        ("--target id", "like an id"),
        ("--target day", "holds dates"),
        ("--target town --task regression", "is not a number"),
        ("--target label --epochs 3", "--epochs does not apply"),
    ],
)
def test_mistakes_in_training(run, write, flags, message):
    run("train", write(CLEAN), *flags.split(), fails=message)


def test_mistakes_in_serving(run, trained, write):
    run("predict", trained[0], write("town,day\nOslo,2024-01-01\n"), fails="lacks the model's columns 'size'")
    run("predict", trained[0], write(CLEAN), "--interval", fails="--interval does not apply")
    run("predict", trained[0], write(CLEAN), "--threshold", "big=0.2", fails="one of the classes")
    run("export", trained[0], fails="ONNX cannot read the columns 'day' (date)")
    run("predict", trained[0], "digits", fails="is not a table")
    run("predict", write(CLEAN), trained[0], fails="not a fastmlp model")
    run(
        "evaluate",
        trained[0],
        write(CLEAN.replace("label", "other")),
        fails="no single column is named 'label'",
    )


def test_standard_input(run, trained, write):
    command = [sys.executable, "-m", "fastmlp", "predict", trained[0], "-", "--keep", "id"]
    piped = subprocess.run(command, input=SAVED["json lines"], capture_output=True, check=True)
    assert (
        piped.stdout.decode().splitlines()
        == run("predict", trained[0], write(CLEAN), "--keep", "id").out.splitlines()
    )


def test_a_record_that_lacks_a_key_is_refused(run, trained, write):
    good = '{"town": "Oslo", "size": 5, "day": null}\n'
    run(
        "predict",
        trained[0],
        write(good + good.replace("size", "sise")),
        fails="record 2 lacks the columns 'size'",
    )


def test_a_model_of_the_first_format_keeps_its_conventions(run, write):
    fixtures = Path(__file__).parents[1] / "fixtures"
    expected = json.loads((fixtures / "tabular1_kinds.json").read_text())
    result = run("predict", fixtures / "tabular1_command.safetensors", write(expected["file"]))
    assert float(result.column()[0]) == pytest.approx(expected["file_prediction"], abs=1e-4)


def test_sorted_dates_are_scored_on_the_latest_rows_and_then_learnt(run, write, tmp_path):
    frame = pd.DataFrame(
        {"day": pd.date_range("2020", periods=100)[::-1], "level": [9.5] * 20 + [0.5, 0, 1, 1.5] * 20}
    )
    result = run(
        "train", write(frame.to_csv(index=False)), "--target", "level", "--out", tmp_path / "m", "--json"
    )
    assert "latest 20 rows by 'day'" in result.err and result.facts["test_mae"] > 7
    assert fastmlp.load(tmp_path / "m").predict(frame[:20]).mean() > 4


def test_a_few_sorted_dates_with_gaps_and_a_target_with_a_unit(run, write, tmp_path):
    months = np.repeat([f"2024-0{month}" for month in range(1, 6)], 20)
    months[[0, 50]] = "", "n/a"
    text = pd.DataFrame({"month": months, "load": [f"{i / 4} kg" for i in range(100)]}).to_csv(index=False)
    assert "latest 20 rows" in run("train", write(text), "--target", "load", "--out", tmp_path / "m").out
    run("evaluate", tmp_path / "m", write(text.replace("kg", "lb")), fails="another unit")


def test_groups_ignored_columns_and_words_for_a_gap(run, write, tmp_path):
    patient = np.arange(200) // 10
    frame = pd.DataFrame(
        {"patient": patient, "height": 150.5 + patient * 7 % 20, "y": _rng.normal(size=20)[patient]}
    )
    frame = frame.assign(leak=frame["y"], dose=[-999, 1.5, 2.5, 3] * 50)
    flags = (
        "--target",
        "y",
        "--group",
        "Patient",
        "--ignore",
        "leak",
        "--missing",
        "-999",
        "--task",
        "regression",
    )
    facts = run("train", write(frame.to_csv(index=False)), *flags, "--out", tmp_path / "m", "--json").facts
    assert facts["test_rows"] == 40 and facts["test_r2"] < 0.5
    model = fastmlp.load(tmp_path / "m")
    assert list(model.columns_) == ["height", "dose"]
    assert model.predict({"height": 160, "dose": -999}) == model.predict({"height": 160, "dose": None})


def test_labels_that_are_equal_as_numbers_stay_apart(run, write):
    path = write("x,version\n" + "".join(f"{n % 30 / 2},3.{n % 30}\n" for n in range(90)))
    classes = run("train", path, "--target", "version", "--task", "classification", "--json").facts["classes"]
    assert {"3.1", "3.10"} < set(classes)


def test_the_report_on_a_rare_class(run, write, tmp_path):
    x = np.random.default_rng(0).normal(size=(400, 3))
    frame = pd.DataFrame(
        {"noise": x[:, 0], "signal": x[:, 1], "y": np.where(x[:, 1] + x[:, 2] / 3 > 1.2, "bad", "good")}
    )
    path, model = write(frame.to_csv(index=False)), tmp_path / "m"
    result = run("train", path, "--target", "y", "--effort", "fast", "--out", model, "--json")
    assert result.facts["importances"]["signal"] > 0.8 and result.err.index("signal") < result.err.index(
        "noise"
    )
    facts, shares = (
        run("evaluate", model, path, "--json").facts,
        fastmlp.load(model).predict_proba(frame)[:, 0],
    )
    bad = frame["y"] == "bad"
    expected = roc_auc_score(bad, shares), precision_score(bad, shares > 0.5), recall_score(bad, shares > 0.5)
    assert [facts[f"test_{name}"] for name in ("auc", "precision", "recall")] == pytest.approx(expected)
    assert (facts["positive_class"], facts["baseline_auc"], facts["baseline_recall"]) == ("bad", 0.5, 0)
    for threshold, chosen in (("0.1", shares >= 0.1), ("good=0.3", 1 - shares < 0.3)):
        assert (
            run("predict", model, path, "--threshold", threshold).column()
            == np.where(chosen, "bad", "good").tolist()
        )
    explained = pd.read_csv(io.StringIO(run("predict", model, path, "--explain").out))
    assert list(explained) == ["prediction", "average", "contribution_noise", "contribution_signal"]
    assert explained.iloc[:, 1:].sum(axis=1).tolist() == pytest.approx(shares, abs=1e-5)


def test_several_targets_with_intervals_and_an_export(run, write, tmp_path):
    frame = FRAME[["town", "size"]].assign(units=FRAME["size"] // 1000, sales=-FRAME["size"])
    path, model = write(frame.to_csv(index=False)), tmp_path / "m.safetensors"
    flags = "--target", "units", "--target", "sales", "--loss", "absolute_error", "--effort", "fast", "--json"
    facts = run("train", path, *flags, "--out", model, "--plot", tmp_path / "plot.png").facts
    assert list(facts["columns"]) == ["town", "size"] and facts["targets"]["sales"]["test_r2"] > 0.9
    loaded = fastmlp.load(model)
    assert (loaded.loss, loaded.effort) == ("absolute_error", "fast")
    found = pd.read_csv(io.StringIO(run("predict", model, path, "--interval", 0.8).out))
    np.testing.assert_allclose(found[["prediction_units", "prediction_sales"]], loaded.predict(frame))
    np.testing.assert_allclose(
        found[["lower_sales", "upper_sales"]], loaded.predict_interval(frame, 0.8)[:, 1]
    )
    assert run("evaluate", model, path, "--json").facts["targets"]["units"]["test_r2"] > 0.8
    assert "town  string" in run("export", model).out
    assert (tmp_path / "m.onnx").read_bytes() == fastmlp.to_onnx(loaded).SerializeToString()
    run("export", model, "--out", model, fails="it is an input file")


def test_labels_of_0_and_1_may_be_spelled_no_and_yes(run, write, tmp_path):
    def table(*labels):
        return write("x,y\n" + "".join(f"{n / 7},{labels[n > 20]}\n" for n in range(40)))

    run("train", table(0, 1), "--target", "y", "--effort", "fast", "--out", tmp_path / "m")
    assert run("evaluate", tmp_path / "m", table("No", "Yes"), "--json").facts["test_accuracy"] > 0.9


def test_messages_count_rows_as_the_file_does(run, write):
    rows = [f"{n / 7},{'' if n < 9 else 99999 if n == 70 else n % 9 / 2}\n" for n in range(90)]
    assert (
        "in row 71 " in run("train", write("x,y\n" + "".join(rows)), "--target", "y", "--effort", "fast").err
    )
    rows = [f"{n}{',000' * (n == 70)};{'' if n < 9 else n % 2}\n" for n in range(90)]
    run(
        "train",
        write("x;y\n" + "".join(rows)),
        "--target",
        "y",
        "--holdout",
        0,
        fails="data row 71: '70,000'",
    )


def test_one_row_needs_no_heavy_import(trained, write):
    script = "import sys; from fastmlp.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "predict", trained[0], write(CLEAN[:100].rpartition("\n")[0])]
    words = subprocess.run(command, capture_output=True, check=True, text=True).stdout.split()
    assert words[0] == "prediction" and not {"numba", "sklearn", "scipy.stats", "scipy.sparse"} & {*words}


def test_a_public_table_as_it_is(run, shared_data, tmp_path):
    path = shared_data / "tables" / "telco_churn.csv"
    facts = run("train", path, "--target", "Churn", "--out", tmp_path / "m", "--json").facts
    assert facts["test_accuracy"] > facts["baseline_accuracy"] + 0.04
    assert facts["columns"]["customerID"].startswith("ignored")
    assert len(run("predict", tmp_path / "m", path).column()) == 7043
