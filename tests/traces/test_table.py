import pytest
from trace_samples import warned

from allocbench.traces import read

TABLE = "name,bytes\na,1024\nb,4194304\n"

SAVED_AS = [
    TABLE.encode("utf-8-sig"),
    TABLE.encode("utf-16"),
    TABLE.encode("utf-32"),
    TABLE.replace("a,", "é,").encode("cp1252"),
    TABLE.replace("\n", "\r\n"),
    TABLE.replace("\n", "\r"),
    TABLE.replace(",", "\t"),
    TABLE.replace(",", "   "),
    TABLE.upper(),
    "sep=;\nName ; Bytes\na;1.024\nb;4.194.304\n",
    "Our model, by size\n\n,\nname,bytes\n\na,1024\n# the big one\nb,4194304\n,\nTotal,4195328\n",
    'name,bytes\na,"1,024"\nb,4 MiB\n',
    "name,bytes\na,1,024\nb,4\u202f194\u202f304\n",
    "name,bytes\na,1024.0\nb,4.194304E+06\n",
    'Size (KiB),Tensor name,Notes\n1,a,"two\nlines"\n4096,b,\n',
    "name;size\na;1 kib\nb;4,0 MiB\n",
    "| name | bytes |\n|---|---:|\n| a | 1024 |\n| b | 4194304 |\n",
    "name,bytes\na,1024\nname,bytes\nb,4194304",
    "name,shape,dtype\na,2048,int4\nb,1024 × 1024,FP32\n",
    'name,shape,dtype\na,"(512,)",torch.bfloat16\nb,[1024, 4096],float8_e4m3fn\n',
    'name,dtype,shape\na,long,torch.Size([128])\nb,half,"1,024x2,048"\n',
    "name,shape,dtype,size\na,16*16,float,256\nb,2048 2048,bool,4194304\n",
]


@pytest.mark.parametrize("content", SAVED_AS)
def test_reads_as_the_clean_table(save, content):
    assert read(save(content)).sizes.tolist() == [1024, 4194304]


def test_what_is_skipped_is_counted(save):
    trace = read(save("Title\nname,shape,dtype,count\na,[],int64,2\na,3,u8,2\nb,0x4,f32,2\n"))
    assert trace.sizes.tolist() == [8, 3]
    notes = ("above the header", "repeat a name", "other columns", "empty tensors")
    assert [warned(trace, words) for words in notes] == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("name,bytes\na,4.000", "thousands or for decimals"),
        ("name,bytes\na,1.024", "thousands or for decimals"),
        ("name;bytes\na;1,024 MiB", "thousands or for decimals"),
        ("name,bytes\na,1.54E+08", "lost its last digits"),
        ("name,bytes\na,2E+08", "lost its last digits"),
        ("name,bytes\na,1.5", "not a whole number"),
        ("name,bytes\na,-4", "not a size"),
        ("name,bytes\na,", "'a' has no bytes"),
        ("name,bytes\na,10,20", "3 cells under a header of 2"),
        ('name,bytes\n"a,1\nb,2\nc",3', "runs on into the next rows"),
        ("name,bytes\ntotal,5", "isn't the sum"),
        ('name,shape,dtype\na,"768,768",float32', "one length or several"),
        ("name,shape,dtype\na,-1x768,float32", "not a shape"),
        ("name,shape,dtype\na,768,float33", "not a known dtype"),
        ("name,shape,dtype\na,768,f4", "bits or bytes"),
        ("\nname,shape\na,768", "no dtype column"),
        ("\nname,size,dtype\na,768,float32", "elements or bytes"),
        ("\nname,bytes,size\na,1,2", "same meaning"),
    ],
)
def test_refusal_names_the_line_and_the_cause(save, refusal, content, cause):
    message = refusal(save(content))
    assert message.startswith("line 2: ")
    assert cause in message
