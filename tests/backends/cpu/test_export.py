"""Exported kernels, linked into C and C++ programs."""

import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import tegula as tg
from tegula.backends.cpu.target import host_target
from tests.support import bfloat16, define, softmax

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
needs_aarch64 = pytest.mark.skipif(
    not all(map(shutil.which, ["qemu-aarch64", "aarch64-linux-gnu-gcc"])),
    reason="it needs qemu-user and gcc-aarch64-linux-gnu",
)

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wno-missing-field-initializers"]
SHOW = r"""
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
tegula_fault fault;
#define SHOW(call) do { int s = (call); printf("%d %d %s\n", s, (int)fault.block, fault.message); } while (0)
"""


def build(folder, headers, body, compiler=("cc", "-std=c99"), before=""):
    """A program whose `main` is `body`, linked with every object in the folder."""
    source = folder / ("main.cpp" if "++" in compiler[0] else "main.c")
    includes = "".join(f'#include "{header}.h"\n' for header in headers)
    source.write_text(f"{includes}{SHOW}{before}\nint main(void) {{{body}return 0;\n}}\n", encoding="utf-8")
    objects = sorted(folder.glob("*.o"))
    run(*compiler, *STRICT, source, *objects, "-pthread", "-lm", "-o", folder / "main")
    return folder / "main"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, timeout=120, env={"PATH": "/usr/bin:/bin"}, **options)
    assert (done.returncode, done.stderr) == (0, b""), done.stderr.decode(errors="replace")
    return done.stdout


def lines(*command):
    return [line.rstrip() for line in run(*command).decode().splitlines()]


@tg.jit
def softmax_rows(x, out, COLS: tg.ConstExpr):
    row = tg.load(x, [1, COLS], tile_id=[tg.block_idx(), 0])
    tg.store(tg.softmax(row), out, tile_id=[tg.block_idx(), 0])


@tg.jit
def meet(arrivals, seen):
    arrived = tg.atomic_add(1, arrivals, [0]) + 1
    tries = 0
    while arrived < tg.block_num() and tries < 2_000_000_000:
        arrived = tg.atomic_add(0, arrivals, [0])
        tries += 1
    tg.store(arrived, seen, offsets=[tg.block_idx()])


@tg.jit
def count_visits(visits):
    tg.atomic_add(1, visits, [tg.block_idx(2), tg.block_idx(1), tg.block_idx(0)])


@tg.jit
def demand_zeros(x):
    value = tg.load(x, offsets=[tg.block_idx()])
    assert value == 0, f"found {value}"


@tg.jit
def add(x, y, out):
    block = [tg.block_idx()]
    a, b = [tg.load(each, [16], tile_id=block, pad_value=0) for each in (x, y)]
    tg.store(a + b, out, tile_id=block)


def export_softmax(path, target=None):
    x = np.zeros((2, 2), np.float32)
    softmax_rows.compile(x, x.copy(), 128, target=target).export(path)


SOFTMAX = """
    static float x[300][100], out[300][100];
    softmax_args args = {{&x[0][0], {300, 100}, {100, 1}}, {&out[0][0], {300, 100}, {100, 1}}};
    if (!fread(x, sizeof x, 1, stdin) || softmax_run(&args, 300, 1, 1, 4, &fault)) return 1;
    fwrite(out, sizeof out, 1, stdout);
"""


def check_softmax(*command):
    x = np.random.default_rng(0).normal(size=(300, 100)).astype(np.float32)
    out = np.frombuffer(run(*command, input=x.tobytes()), np.float32).reshape(x.shape)
    np.testing.assert_allclose(out, softmax(x), rtol=1e-5)


@pytest.mark.parametrize("compiler", [("cc", "-std=c99"), ("c++", "-std=c++11")], ids=["C", "C++"])
def test_a_program_runs_a_kernel_without_python(tmp_path, compiler):
    if not shutil.which(compiler[0]):
        pytest.skip(f"there is no {compiler[0]}")
    export_softmax(tmp_path / "softmax")
    assert "#define softmax_COLS 128\n" in (tmp_path / "softmax.h").read_text()
    check_softmax(build(tmp_path, ["softmax", "softmax"], SOFTMAX, compiler))


@pytest.mark.parametrize(
    ("target", "compiler", "runner"),
    [
        ("cpu", ["cc"], []),
        pytest.param("aarch64", ["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"], marks=needs_aarch64),
    ],
)
def test_flushing_subnormals_and_rounding_up_change_no_result(tmp_path, target, compiler, runner):
    add.compile(*np.zeros((3, 2), np.float32), target=target).export(tmp_path / "add")
    body = r"""
        static float x[640], y[640], out[640];
        volatile float least = 0x1p-126f, one = 1;
        add_args args = {{x, {640}, {1}}, {y, {640}, {1}}, {out, {640}, {1}}};
        int right = 0;
        for (int i = 0; i < 640; i++) x[i] = i % 2, y[i] = i % 2 ? 1e-20f : 1e-40f;
        fesetround(FE_UPWARD);
        if (add_run(&args, 40, 1, 1, 4, &fault)) return 1;
        for (int i = 0; i < 640; i++) right += !memcmp(out + i, i % 2 ? x + i : y + i, 4);
        least /= 2, one += 1e-20f;
        printf("%d %d %d\n", right, least == 0, one > 1);
    """
    before = "#include <fenv.h>\n#include <string.h>\n"
    program = build(tmp_path, ["add"], body, (*compiler, "-ffast-math"), before)
    assert lines(*runner, program) == ["640 1 1"]


def test_several_kernels_link_together_and_run_threaded(tmp_path):
    meet.compile(np.zeros(1, np.int64), np.zeros(1, np.int64)).export(tmp_path / "meet")
    for dtype in ("int32", "int64"):
        count_visits.compile(np.zeros((2, 2, 2), dtype)).export(str(tmp_path / f"count_{dtype}"))
    body = """
        int64_t arrivals = 0, seen[3] = {0};
        static int32_t narrow[5][7][1001];
        static int64_t wide[5][7][1001];
        meet_args meeting = {{&arrivals, {1}, {1}}, {seen, {3}, {1}}};
        count_int32_args a = {{&narrow[0][0][0], {5, 7, 1001}, {7007, 1001, 1}}};
        count_int64_args b = {{&wide[0][0][0], {5, 7, 1001}, {7007, 1001, 1}}};
        void *scratch = malloc(count_int64_SCRATCH_BYTES + 64);
        char *aligned = (char *)scratch + -(uintptr_t)scratch % count_int64_SCRATCH_ALIGNMENT;
        int wrong = meet_run(&meeting, 3, 1, 1, 3, NULL);
        printf("%d %d %d\\n", (int)seen[0], (int)seen[1], (int)seen[2]);
        for (int threads = 1; threads <= 1024; threads *= 4)
            wrong += count_int32_run(&a, 1001, 7, 5, threads, NULL);
        wrong += count_int32_run(&a, 1001, 0, 5, 2, NULL);
        for (int first = 0; first < 35035; first += 715)
            wrong += count_int64_run_blocks(&b, 1001, 7, 5, first, first + 715, aligned, NULL);
        for (int at = 0; at < 35035; at++) wrong += a.visits.data[at] != 6 || b.visits.data[at] != 1;
        printf("%d wrong\\n", wrong);
    """
    assert lines(build(tmp_path, ["meet", "count_int32", "count_int64"], body)) == ["3 3 3", "0 wrong"]


@pytest.mark.skipif(sys.platform != "linux", reason="these are GNU tools' options")
def test_the_object_suits_a_shared_library_and_exports_only_its_own_names(tmp_path):
    export_softmax(tmp_path / "softmax")
    run(
        "cc",
        "-shared",
        "-Wl,-z,text,-z,defs",
        tmp_path / "softmax.o",
        "-pthread",
        "-lm",
        "-o",
        tmp_path / "lib.so",
    )
    symbols = lines("nm", "--defined-only", "--extern-only", "--just-symbols", tmp_path / "softmax.o")
    assert symbols == ["softmax_cpu_supported", "softmax_run", "softmax_run_blocks"]


def test_a_fault_is_a_code_and_a_message_for_the_lowest_block(tmp_path):
    demand_zeros.compile(np.zeros(2)).export(tmp_path / "demand")
    body = """
        static double x[100000];
        demand_args args = {{x, {100000}, {1}}};
        SHOW(demand_run(&args, 100001, 1, 1, 4, &fault));
        for (int at = 777; at < 100000; at++) x[at] = at + 0.5;
        SHOW(demand_run(&args, 100000, 1, 1, 4, &fault));
        SHOW(demand_run_blocks(&args, 100000, 1, 1, 900, 1000, NULL, &fault));
        SHOW(demand_run(&args, 777, 1, 1, 4, &fault));
        SHOW(demand_run(&args, 778, 1, 1, 4, NULL) == TEGULA_ERROR_KERNEL);
    """
    outside, *rest = lines(build(tmp_path, ["demand"], body))
    line = demand_zeros.function.__code__.co_firstlineno + 3
    assert outside.startswith(f"1 100000 test_export.py:{line - 1}: block 100000: ")
    assert rest == [
        f"1 777 test_export.py:{line}: block 777: assertion failed: found 777.5",
        f"1 900 test_export.py:{line}: block 900: assertion failed: found 900.5",
        "0 -1",
        "1 -1",
    ]


def test_what_the_kernel_was_compiled_for_is_checked(tmp_path):
    x, y, out = np.zeros((3, 32), np.float32)
    add.compile(x, y[::2], out).export(tmp_path / "apart")
    add.compile(x, y, x).export(tmp_path / "inplace")
    x = np.zeros((2, 2), np.float32)
    tg.jit(softmax_rows.function).compile(x, x.copy(), 4096).export(tmp_path / "rows")
    cases = {
        "a.x.strides[0] = 2": "2 -1 x.strides[0] is 2, but the kernel was compiled for 1",
        "a.x.strides[0] = 2, a.x.shape[0] = 1": "0 -1",
        "a.y.strides[0] = -1, a.y.data += 15": "0 -1",
        "a.y.data = m": "0 -1",
        "a.y.shape[0] = -1": "2 -1 y.shape[0] must be from 0 to 281474976710656, not -1",
        "a.y.data = NULL": "2 -1 y.data is NULL",
        "a.y.data = NULL, a.y.shape[0] = 0": "0 -1",
        "a.out.data = m": "3 -1 the kernel writes out, which may share memory with x",
        "a.out.data = m + 31": "3 -1 the kernel writes out, which may share memory with y",
    }
    calls = {
        "apart_run(&good, -1, 1, 1, 1, &fault)": "2 -1 grid0 must be from 0 to 2147483647, not -1",
        "apart_run(&good, 1 << 30, 1 << 30, 5, 1, &fault)": f"2 -1 a grid has at most {2**62} blocks",
        "apart_run(&good, 1, 1, 1, 0, &fault)": "2 -1 threads must be at least 1, not 0",
        "apart_run(NULL, 1, 1, 1, 1, &fault)": "2 -1 args is NULL",
        "apart_run_blocks(&good, 2, 1, 1, 1, 3, NULL, &fault)": "2 -1 blocks [1, 3) are not among the 2",
        "inplace_run(&same, 1, 1, 1, 1, &fault)": "0 -1",
        "(same.out.shape[0] = 8, inplace_run(&same, 1, 1, 1, 1, &fault))": (
            "2 -1 the kernel was compiled for out to be the same array as x"
        ),
        "rows_run_blocks(&rows, 2, 1, 1, 0, 2, NULL, &fault)": "2 -1 scratch must be N bytes, aligned to 64",
        "(rows.out.strides[0] = 3, rows_run(&rows, 2, 1, 1, 1, &fault))": (
            "3 -1 the kernel writes out, whose elements may share memory"
        ),
    }
    body = """
        static float m[48];
        const apart_args good = {{m, {16}, {1}}, {m + 16, {16}, {1}}, {m + 32, {16}, {1}}};
        inplace_args same = {{m, {16}, {1}}, {m + 16, {16}, {1}}, {m, {16}, {1}}};
        rows_args rows = {{m, {2, 4}, {8, 1}}, {m + 4, {2, 4}, {8, 1}}};
        apart_args a;
    """
    body += "".join(f"a = good, {case}; SHOW(apart_run(&a, 1, 1, 1, 1, &fault));\n" for case in cases)
    body += "".join(f"SHOW({call});\n" for call in calls)
    found = lines(build(tmp_path, ["apart", "inplace", "rows"], body))
    assert [re.sub(r"\d+ bytes", "N bytes", line) for line in found] == [*cases.values(), *calls.values()]


def test_each_kind_of_argument_arrives(tmp_path):
    @tg.jit
    def show(flag, byte, half, brain, field, single, short, nothing, huge, whole, real, cell):
        first, only = tg.load(field, offsets=[1]), tg.load(cell, offsets=[])
        assert not flag, f"{flag} {byte} {half} {brain} {first} {single} {short} {huge} {whole} {real} {only}"

    field = np.zeros(3, [("tag", np.uint8), ("value", np.int16)])["value"]
    narrow = np.int8(0), np.float16(0), bfloat16.type(0), field, np.float32(0), np.uint16(0)
    show.compile(True, *narrow, None, np.uint64(0), 0, 0.0, np.zeros((), np.int32)).export(tmp_path / "show")
    body = """
        int16_t words[3] = {0, 0x700, 0};
        int32_t cell = 9;
        show_args args = {
            .flag = true, .byte = -3, .half = 0x3E00, .brain = 0xC020, .single = 0.25f, .short_ = 65535,
            .field = {.data = words, .shape = {2}, .byte_strides = {3}},
            .huge = UINT64_MAX, .whole = INT64_MIN, .real = 0.1, .cell = {&cell}};
        SHOW(show_run(&args, 1, 1, 1, 1, &fault));
    """
    (line,) = lines(build(tmp_path, ["show"], body))
    assert line.endswith(f": True -3 1.5 -2.5 7 0.25 65535 {2**64 - 1} {-(2**63)} 0.1 9")


def test_views_and_kernels_without_arguments(tmp_path):
    @tg.jit
    def idle():
        pass

    x = np.zeros((4, 4), np.float32)
    softmax_rows.compile(tg.views.TensorView(x)[1:3], x.copy(), 4).export(tmp_path / "view")
    idle.compile().export(tmp_path / "idle")
    assert lines(build(tmp_path, ["view", "idle"], "SHOW(idle_run(NULL, 9, 1, 1, 2, &fault));")) == ["0 -1"]


def test_the_numbers_of_a_view_are_checked(tmp_path):
    x = np.zeros((4, 4), np.float32)
    softmax_rows.compile(tg.views.TensorView(x)[1:3], x.copy(), 4).export(tmp_path / "view")
    body = """
        static float x[4][4], out[4][4];
        view_args args = {{&x[0][0], {4, 4}, {4, 1}}, 4, 1, 3, {&out[0][0], {4, 4}, {4, 1}}};
        SHOW(view_run(&args, 2, 1, 1, 1, &fault));
        args.x_2 = 5;
        SHOW(view_run(&args, 2, 1, 1, 1, &fault));
        args.x_2 = 3, args.x.shape[0] = 2;
        SHOW(view_run(&args, 2, 1, 1, 1, &fault));
    """
    right, past_the_end, shorter = lines(build(tmp_path, ["view"], body))
    assert right == "0 -1"
    assert re.match("1 0 .*Slice from 1 to 5 is no part of a dimension of length 4", past_the_end)
    assert re.match(r"1 0 .*Slice is made for the lengths \[4\], but is applied to \[2\]", shorter)


@pytest.mark.parametrize(
    "compiler", [("cc", "-std=gnu11", "-trigraphs"), ("c++", "-std=c++20")], ids=["C", "C++"]
)
def test_names_and_text_stay_text(tmp_path, compiler):
    if not shutil.which(compiler[0]):
        pytest.skip(f"there is no {compiler[0]}")
    text = '*/ #error /* 100%n "é" ??/\n\\'
    source = """
        @tg.jit
        def ядро(int, int_, linux, errno, EOF, new, _Bool, 尺, int64_t, run: tg.ConstExpr, S: tg.ConstExpr):
            assert int + int_ + linux + errno + EOF + new + _Bool + 尺 + int64_t < run, S
        """
    folder = tmp_path / "a b*" / "é"
    folder.mkdir(parents=True)
    define(source)["ядро"].compile(*[0] * 9, -5, text * 20).export(folder / "1 é.v2-*")
    define(source)["ядро"].compile(*[0] * 9, -5, text).export(folder / "short")
    body = """
        short_args args = {1, 1, 1, 1, 1, 1, 1, 1, 1};
        n1_u00e9_v2_args *other = NULL;
        printf("%d %d ", (int)(args.int_ + args.int_2 + args.u5c3a), 1 -short_run_2 + !other);
        SHOW(short_run(&args, 1, 1, 1, 1, &fault));
    """
    program = build(folder, ["errno", "stdio", "1 é.v2-*", "short"], body, compiler)
    assert re.fullmatch(
        rf"3 7 1 0 kernel_\d+\.py:3: block 0: [a-z ]+: {re.escape(text)}\n", run(program).decode()
    )


def test_mistakes_are_refused_and_write_nothing(tmp_path):
    @tg.jit
    def chatty():
        print("hello")

    with pytest.raises(tg.CompileError, match=r'(?s)remove this `print`.*print\("hello"\)'):
        chatty.compile().export(tmp_path / "chatty")
    with pytest.raises(tg.TegulaError, match="there is no folder"):
        export_softmax(tmp_path / "missing" / "softmax")
    with pytest.raises(tg.TegulaError, match="a file name without its suffix"):
        export_softmax(f"{tmp_path}/")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(not (host_target().is_x86 and shutil.which("qemu-x86_64")), reason="it needs qemu-user")
def test_a_processor_that_lacks_instructions_gives_an_error_code(tmp_path):
    body = "float x = 1, out;"
    for name, target in [("base", "x86-64"), ("avx2", "avx2"), ("avx512", "avx512")]:
        export_softmax(tmp_path / name, target)
        body += f"""{{
            {name}_args args = {{{{&x, {{1, 1}}, {{1, 1}}}}, {{&out, {{1, 1}}, {{1, 1}}}}}};
            printf("%d%d ", {name}_cpu_supported(), {name}_run(&args, 1, 1, 1, 1, &fault));
        }}"""
    program = build(tmp_path, ["base", "avx2", "avx512"], body + "puts(fault.message);")
    for cpu, expected in [("qemu64", "10 05 05"), ("max,-xsave", "10 05 05"), ("max,-avx512f", "10 10 05")]:
        done = subprocess.run(
            ["qemu-x86_64", "-cpu", cpu, program], capture_output=True, text=True, timeout=60
        )
        assert done.stdout.startswith(
            f"{expected} softmax_rows was compiled for an x86-64 processor with avx"
        )


@needs_aarch64
def test_an_export_for_aarch64_runs(tmp_path):
    export_softmax(tmp_path / "softmax", "aarch64")
    check_softmax("qemu-aarch64", build(tmp_path, ["softmax"], SOFTMAX, ("aarch64-linux-gnu-gcc", "-static")))


def test_the_page_works_as_written(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "c-export.md").read_text(encoding="utf-8")
    python, c, shell = (
        re.findall(rf"^```{kind}\n(.*?)^```", page, re.M | re.S)[0] for kind in ("python", "c", "sh")
    )
    monkeypatch.chdir(tmp_path)
    define(python)
    Path("main.c").write_text(textwrap.dedent(c))
    assert lines("sh", "-ec", shell) == ["0.090 0.245 0.665"]


@tg.jit
def rotate(z, codes):
    tg.store(tg.load(z, [4], offsets=[0]) * 1j * tg.load(codes, [4], offsets=[0]), z, offsets=[0])


def test_complex_and_float8_arrays(tmp_path):
    rotate.compile(np.zeros(2, "c8"), np.zeros(2, tg.float8_e5m2)).export(tmp_path / "rotate")
    body = """
        float z[] = {1, 2, 3, 4, 5};
        const uint8_t codes[] = {0x3C, 0x40};
        rotate_args args = {{z, {2}, {1}}, {codes, {2}, {1}}};
        if (rotate_run(&args, 1, 1, 1, 1, &fault)) return 1;
        printf("%g %g %g %g %g", z[0], z[1], z[2], z[3], z[4]);
    """
    assert lines(build(tmp_path, ["rotate"], body)) == ["-2 1 -8 6 5"]
    scale = define("@tg.jit\ndef scale(z, by):\n    tg.store(by, z, offsets=[0])")["scale"]
    with pytest.raises(tg.TegulaError, match="complex scalar 'by'"):
        scale.compile(np.zeros(2, "c8"), 1j).export(tmp_path / "scale")
