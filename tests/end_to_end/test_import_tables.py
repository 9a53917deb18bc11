"""Tables as people write them. Each is made up here."""

import pytest
from test_import import CLEAN, HOROVOD
from test_import_kinds import read


@pytest.mark.parametrize(
    "text",
    [
        "gpu,model,gpus,images_per_sec\nTitan V,resnet50,1,300.5\n#Titan V,resnet50,4,9\n"
        "\ufeffgpus,images_per_sec,gpu,model\n8,2234,Titan V,resnet50\n",
        "# gpu,model,gpus,images_per_sec\nTitan V,resnet50,1,300.5\n"
        '"Model";"GPU";"Img/s";"GPUs"\nresnet50;Titan V;2234,0;8\n',
        CLEAN + '"#Titan V","resnet50","4","9"\n',
        CLEAN + "gpu,model,watts\nTitan V,resnet50,2,250\n",
        "## Ours\n\n| **GPU** | Network | #GPU | Throughput (img/s) |\n|:--|---|--:|--:|\n"
        "| Titan V | `ResNet-50` | 1 GPU | 300.5 img/s |\n"
        "| **Titan V** | [resnet50](a.md) | 8x | **2,234** ± 9 images/sec |\n",
        "name_gpu,model,num_gpu,samples/s,speedup\n"
        + CLEAN.split("\n", 1)[1].replace("\n", ",1\n"),
        "gpu,model,node_num,gpu_num_per_node,Throughput\n"
        "Titan V,resnet50,1,1,300.5\nTitan V,resnet50,2,4,2234\n",
        "gpu_name,gpu_num,price,ResNet50,vgg16\nTitan V,1.0,3000,300.5,\nTitan V,8.0,9,2234.0,\n",
    ],
)
def test_a_table_as_people_write_it_gives_its_points(scalebench, text):
    assert read(scalebench, text, "gpu model gpus images_per_sec")[0] == [
        ("Titan V", "resnet50", 1, 300.5),
        ("Titan V", "resnet50", 8, 2234),
    ]


def test_a_wide_table_gives_a_point_for_each_cell_and_names_what_it_leaves(scalebench):
    text = "|GPUs|watts|Throughput - FP32|Throughput - mixed precision|\n"
    text += "|1|9|OOM|20|\n|2|9|ERROR|38|\n"
    options = ["--model", "vgg16", "--gpu-name", "T4"]
    found, notices = read(scalebench, text, "gpu precision gpus status images_per_sec", *options)
    assert found == [
        ("T4", "fp32", 1, "out_of_memory", None),
        ("T4", "fp16", 1, "ok", 20),
        ("T4", "fp16", 2, "ok", 38),
    ]
    assert "left out: watts" in notices
    assert "line 3: Throughput - FP32 'ERROR'" in notices


def test_precisions_go_by_their_common_names(scalebench):
    words = {"half": "fp16", "AMP": "fp16", "Float": "fp32", "single": "fp32", "int8": "int8"}
    text = "gpu,model,gpus,precision,images_per_sec\n"
    text += "".join(f"{word},vgg16,1,{word},9\n" for word in words)
    assert dict(read(scalebench, text, "gpu precision")[0]) == words


def test_a_label_comes_back_from_csv_or_is_refused(scalebench):
    for label in (" #1\u00a0box ", "**Total img/sec on 8**", "=" * 2048):
        (stored,), _ = read(scalebench, HOROVOD, "label", "--label", label)
        written = scalebench("show", "out.h5", "--format", "csv").stdout
        assert read(scalebench, written, "label")[0] == [stored]
    for label in ("x" * 2049, "a\x1b[2J", "\udcff"):
        for command in (["import", "in"], ["--device", "cpu"]):
            assert (
                "--label: give" in scalebench(*command, "--label", label, "-o", "x", code=2).stderr
            )
