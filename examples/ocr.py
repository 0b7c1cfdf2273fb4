"""Reads the text in images with unmodified RapidOCR, whose three networks run in Fusewright.

pip install rapidocr
python examples/ocr.py page.png
"""

import argparse

import fusewright as fw


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Print each line of text in the images, with its confidence."
    )
    parser.add_argument("images", nargs="+")
    images = parser.parse_args().images

    with fw.patch_onnxruntime():
        # Imported under the patch, which also turns ONNX Runtime's telemetry off.
        from rapidocr import RapidOCR

        ocr = RapidOCR()  # Its sessions keep their engines after the block.

    for image in images:
        page = ocr(image)
        for text, confidence in zip(page.txts or (), page.scores or ()):
            print(f"{confidence:.2f}  {text}")


if __name__ == "__main__":
    main()
