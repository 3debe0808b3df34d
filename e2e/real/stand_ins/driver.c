// A stand-in for an NPU's kernel module. It drives nothing, but while its device is open it
// cannot be unloaded. The guest's console records all that happens to it.
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

#define SAY(what) pr_notice(KBUILD_MODNAME ": " what " " VERSION "\n")

static int npu_open(struct inode *inode, struct file *file)
{
	SAY("opened");
	return 0;
}

static int npu_release(struct inode *inode, struct file *file)
{
	SAY("closed");
	return 0;
}

static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.open = npu_open,
	.release = npu_release,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = KBUILD_MODNAME,
	.fops = &operations,
};

static int __init npu_load(void)
{
	if (BROKEN) {
		SAY("failed");
		return -EIO;
	}
	SAY("loaded");
	return misc_register(&device);
}

static void __exit npu_unload(void)
{
	misc_deregister(&device);
	SAY("unloaded");
}

module_init(npu_load);
module_exit(npu_unload);
MODULE_VERSION(VERSION);
MODULE_DESCRIPTION("A stand-in for an NPU driver");
MODULE_LICENSE("Dual MIT/GPL");
