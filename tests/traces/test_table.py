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
    "Tensor sizes in KiB\nname,size\na,1\nb,4096\n",
    "Our model (4 MiB), in GB\nname,bytes\na,1024\nb,4194304\n",
    "name;size\na;1 kib\nb;4,0 MiB\n",
    "| name | bytes |\n|---|---:|\n| a | 1024 |\n| b | 4194304 |\n",
    "name,bytes\na,1024\nname,bytes\nb,4194304",
    "name,shape,dtype\na,2048,int4\nb,1024 × 1024,FP32\n",
    'name,shape,dtype\na,"(512,)",torch.bfloat16\nb,[1024, 4096],float8_e4m3fn\n',
    'name,dtype,shape\na,long,torch.Size([128])\nb,half,"1,024x2,048"\n',
    "name,shape,dtype,size\na,16*16,float,256\nb,2048 2048,bool,4194304\n",
    *(
        f"{TABLE}{label},4195328\n"
        for label in ("", "Total bytes", "TOTAL (2 tensors)", "**Total**", "Model total", "Sum:")
    ),
    "name,bytes,\na,1,024\nb,4,194,304,\n",
    "name,size,unit\na,1,KiB\nb,4 MiB,MiB\n,4097,KiB\n",
    "Units;Name;Size;Type\nbytes;a;1024;f32\nmib;b;4,0;f32\n",
    "name,size,\na,1024,\nb,4,MiB\n",
    "name,bytes,units\na,1024,256\nb,4194304,1\n",
]


@pytest.mark.parametrize("content", SAVED_AS)
def test_reads_as_the_clean_table(save, content):
    assert read(save(content)).sizes.tolist() == [1024, 4194304]


@pytest.mark.parametrize(
    ("rows", "sizes", "doubt"),
    [
        ("a,1024\nb,1024", [1024, 1024], None),
        ("total_ops,8\ntotal_params,8\nloss.total,16\ntotal:0,4", [8, 8, 16, 4], None),
        ("a,512,128\nb,4096,1024", [512, 4096], None),
        ("a,512,001\nb,4096,002", [512, 4096], None),
        ("a,1\nb,2\nGesamt,3", [1, 2, 3], "equal the sum"),
        ("a,1\nb,2\n,4", [1, 2, 4], "no name"),
        (",8\n,8", [8, 8], "no name"),
    ],
)
def test_tensors_that_look_like_something_else(save, rows, sizes, doubt):
    trace = read(save(f"name,bytes,\n{rows}"))
    assert trace.sizes.tolist() == sizes
    assert warned(trace, doubt) if doubt else not trace.warnings


@pytest.mark.parametrize(
    ("shape", "elements"),
    [
        ("(4,096)", 4096),
        ("(4,096, 768)", 4096 * 768),
        ("1 048 576", 1048576),
        ("50\u202f257", 50257),
        ("[50\xa0257, 768]", 50257 * 768),
        ("(768,768)", 768 * 768),
        ("[3 224 224]", 3 * 224 * 224),
    ],
)
def test_thousands_in_a_shape(save, shape, elements):
    assert read(save(f'name,shape,dtype\na,"{shape}",int8')).sizes.tolist() == [elements]


@pytest.mark.parametrize("rows", ["a,1024\n,1024", "a,1.2MB\nb,2.3MB\n,3.6MB"])
def test_doubtful_row_with_no_name(save, refusal, rows):
    assert "a total or a tensor" in refusal(save(f"name,bytes\n{rows}"))


def test_what_is_skipped_is_counted(save):
    trace = read(save("Title\nname,shape,dtype,rank\na,[],int64,2\na,3,u8,2\nb,0x4,f32,2\n"))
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
        ("name,bytes\nTotal bytes,5", "isn't the sum"),
        ("name,bytes,notes\na,1,024\nb,4096,big", "one number or two cells"),
        ("name,bytes,notes\na,1,536", "one number or two cells"),
        ("name,bytes,count\na,1,024\nb,4096,2", "one number or two cells"),
        ("name,dtype,shape,notes\na,int8,50,257", "one number or two cells"),
        ("name,dtype,shape,notes\na,int8,[768,3072]", "not a shape"),
        ("name,size,unit\na,1,elements", "not a size"),
        ("name,size,unit\na,1 MiB,KiB", "not a size"),
        ("name,shape,dtype\na,50 257,int8", "one length or several"),
        ('name,shape,dtype\na,"[50,257, 768]",int8', "one length or several"),
        ("name,shape,dtype\na,[4,096, 768],int8", "one length or several"),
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
