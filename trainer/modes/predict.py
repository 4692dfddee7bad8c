from ringleader.trainer.entry import forward

if __name__ == "__main__":
    forward(__spec__.name)
