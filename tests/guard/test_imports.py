import subprocess
import sys


def test_a_torch_user_does_not_wait_for_onnx():
    code = "import sys, layerproof.guard; assert not {'onnx', 'onnxruntime'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
