import gzip

import pytest

from hostler.errors import ConfigError
from hostler.traces import trace_file
from hostler.traces.trace_file import TraceJob, read_trace, save_trace

AT = 1776892234.0  # 2026-04-22 21:10:34 UTC
CLEAN = (
    "queued_at,duration_s,labels,run_id,workflow,job\n"
    '2026-04-22T21:10:34Z,134,linux;gpu,7,Déploiement,"a, b"\n'
    "2026-04-22T21:10:41Z,1200.5,,7,,\n"
)
JOBS = [
    TraceJob(AT, 134, ("linux", "gpu"), "7", "Déploiement", "a, b", 0),
    TraceJob(AT + 7, 1200.5, (), "7", "", "", 1),
]
SEMICOLONS = (
    "Jobs of April;;\r\n\r\nJob;Queued At;Duration (s);Labels;Run ID;Workflow;Notes\r\n"
    'a, b;22.04.2026 21:10:34;134;"linux; gpu";7;Déploiement;\r\n;;;;;;\r\n'
    ";22.04.2026 21:10:41;1.200,5;;7;;slow\r\n"
)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(path, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        SEMICOLONS,
    ],
    ids=["clean", "gzip", "bom", "utf-16", "european"],
)
def test_a_trace_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == JOBS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("name", ["Prüfung", "groß", "é", "Dèploiement", "año €"])
def test_names_read_the_same_however_a_spreadsheet_encodes_them(read, encoding, name):
    saved = SEMICOLONS.replace(";7;;", f";7;{name};").encode(encoding)
    assert read(saved) == [JOBS[0], JOBS[1]._replace(workflow=name)]


def test_an_unsorted_trace_is_sorted_and_its_jobs_keep_their_rows(read):
    header, first, second = CLEAN.splitlines()
    assert read(f"{header}\n{second}\n{first}") == [
        JOBS[0]._replace(row=1),
        JOBS[1]._replace(row=0),
    ]


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-04-22 21:10:34",
        "2026-04-22 21:10:34 UTC",
        "2026-04-22 23:10:34 +0200",
        "2026-04-22T16:10:34.000-05:00",
        "2026/04/22 21:10:34",
        "4/22/2026 9:10:34 PM",
        "4/22/2026 9:10:34 p.m.",
        "2026-04-22 21:10:34.000 +0000 UTC",
        "Apr 22, 2026 @ 21:10:34.000",
        "Weds 22 Apr 2026 21:10:34",
        "Wed 4/22/2026 21:10:34",
        "'4/22/2026 21:10:34",
        "22/04/26 21:10:34",
        "22-Apr-2026 21:10:34",
        "April 22nd, 2026 at 9:10:34 pm",
        "Wed, 22 Apr 2026 21:10:34 GMT",
        "Wed Apr 22 21:10:34 UTC 2026",
        "Wed Apr 22 2026 23:10:34 GMT+0200",
        "22. 4. 2026 21:10:34",
        "20260422T211034Z",
        "1776892234",
        "1776892234000",
        "1.776892234E+09",
        "46134.882337963",
    ],
)
def test_a_time_may_be_spelled_in_other_ways(read, spelling):
    assert read(f'queued_at,duration_s\n"{spelling}",1')[0].queued_at == AT


@pytest.mark.parametrize("spelling", ["3723", "3723.0", "1:02:03", "3,723", "1h2m3s", "3 723"])
def test_a_duration_may_be_spelled_in_other_ways(read, spelling):
    assert read(f'queued_at,duration_s\n{AT},"{spelling}"')[0].duration == 3723


def test_an_ambiguous_date_is_settled_by_another_row_or_by_the_caller(read):
    ambiguous = "queued_at,duration_s\n03/04/2026 10:00,1\n"
    with pytest.raises(ConfigError, match=r"row 2: queued_at .* is ambiguous.*--date-order"):
        read(ambiguous)
    april, march = 1775210400, 1772618400
    assert read(ambiguous + "13/04/2026 10:00,1")[0].queued_at == april
    assert read(ambiguous + "03/13/2026 10:00,1")[0].queued_at == march
    assert read(ambiguous, date_order="dmy")[0].queued_at == april


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2026-04-22T21:10:34Z,-5", 'row 5: duration_s "-5" is negative'),
        ("2026-04-22T21:10:34Z,NaN", "row 5: duration_s .* is not a number"),
        ("2026-04-22T21:10:34Z,1e99", "row 5: duration_s .* is longer than a year"),
        ("2026-04-22T21:10:34Z", "row 5: duration_s is empty"),
        ("2026-02-30 10:00,5", "row 5: queued_at .* is not a time"),
        ("21:10:34,5", "row 5: queued_at .* is not a time"),
        ("April 2026,5", "row 5: queued_at .* is not a time"),
        ("13/04/2026,5\n04/13/2026,5", "row 6: queued_at .* is not a time"),
        ("2026-04-22 21:10 CEST,5", "row 5: queued_at .* is not a time"),
        ("\x1b[2J,5", r'row 5: queued_at "\\x1b\[2J" is not a time'),
        ("1971-01-01,5", "spans more than 20 years"),
        ("2026-04-22,5,,2.48029E+10", "row 5: run_id .* was rounded"),
        ("1.77689E+12,5", "row 5: queued_at .* was rounded"),
        ("2026-04-22,5,,,,a,b", "row 5: has more cells than the header"),
        ('2026-04-22,5,"open', "row 5: is not CSV"),
    ],
)
def test_a_bad_row_is_refused_with_its_number(read, row, message):
    with pytest.raises(ConfigError, match=message):
        read(f"{CLEAN}\n{row}\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no header"),
        ("queued_at,duration_s\n", "has no jobs"),
        (b"PK\x03\x04", "save the sheet as CSV"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "ended before"),
        (gzip.compress(b" " * 2**21, mtime=0), "larger than 1 MiB"),
    ],
    ids=["empty", "header", "xlsx", "cut", "huge"],
)
def test_a_file_that_is_no_trace_is_refused(read, monkeypatch, content, message):
    monkeypatch.setattr(trace_file, "MAX_BYTES", 2**20)
    with pytest.raises(ConfigError, match=message):
        read(content)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_what_is_written_reads_back_and_holds_no_formula(tmp_path, name):
    jobs = [*JOBS, TraceJob(AT + 9.25, 0, ("-x",), "'=1", "@a", '=HYPERLINK("x")', 2)]
    path = tmp_path / name
    save_trace(jobs, path)
    assert read_trace(path) == jobs
    data = gzip.decompress(path.read_bytes()) if name.endswith(".gz") else path.read_bytes()
    assert data.decode() == CLEAN + (
        '2026-04-22T21:10:43.250Z,0,\'-x,\'\'=1,\'@a,"\'=HYPERLINK(""x"")"\n'
    )


def test_a_formula_after_a_space_is_written_as_text_too(tmp_path):
    save_trace([TraceJob(AT, 1, (), "", "", " =cmd()", 0)], path := tmp_path / "trace.csv")
    assert path.read_text().endswith(",' =cmd()\n")


@pytest.mark.parametrize("labels", ["linux, gpu", '[""linux"", ""gpu""]', "['linux', 'gpu']"])
def test_labels_may_be_joined_by_commas_or_be_a_list(labels, read):
    assert read(CLEAN.replace("linux;gpu", f'"{labels}"')) == JOBS


API = (
    "run_id,workflow_name,name,conclusion,runner_name,created_at,started_at,completed_at,labels\n"
    '7,Déploiement,"a, b",success,r1,{0}10:34Z,{0}11:00Z,{0}13:14Z,"[""linux"",""gpu""]"\n'
    "7,CI,b,skipped,,{0}10:34Z,{0}11:00Z,{0}10:59Z,[]\n"
    "7,CI,c,cancelled,,{0}10:34Z,{0}10:34Z,{0}50:00Z,[]\n"
    "7,CI,d,,r2,{0}10:34Z,{0}11:00Z,null,[]\n"
).format("2026-04-22T21:")


def test_the_columns_of_githubs_jobs_api_give_the_jobs_that_ran(read):
    said = []
    assert read(API, say=said.append) == JOBS[:1]
    assert "left out 3 jobs" in said[0]
    with pytest.raises(ConfigError, match="row 2: completed_at is not within a year after"):
        read(API.replace("13:14", "10:59"))


def test_a_file_with_other_columns_is_told_of_the_export(read):
    with pytest.raises(ConfigError, match="hostler trace export"):
        read("id,when\n1,2\n")
